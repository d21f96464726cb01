/* The ways in which a cell can hold numbers without being a plain number: amounts, booleans and lists.
 *
 * None of these is converted unless the column was given a type. They are recognised so that the user can be told.
 * Pure; safe on any thread. Every `spare` has room for NUMBER_MAX_TEXT bytes, and the result may point into it. */
#pragma once

#include "pack/number.h"

enum spelling {
    SPELLING_WORD,
    SPELLING_NUMBER,  /* a plain one */
    SPELLING_AMOUNT,  /* $2.50, (1.5), 12%, 1 234, 5-, 0x1F, 1.5D+03, ="007", np.float64(2.5) */
    SPELLING_MEASURE, /* 12 kg, <0.5, 1.2K, 3/4: a number, and more that would be lost */
    SPELLING_BOOLEAN,
    SPELLING_LIST,
    SPELLING_DATE, /* or a time */
    SPELLING_COUNT,
};

/* Takes a cell with no spaces round it. */
enum spelling spelling_of(struct bytes cell);

/* A plain number, without its separators of thousands if the `decimal` mark is given. */
struct number spelling_parse_plain(struct bytes cell, char decimal, uint8_t *spare);

/* FORM_TEXT if it is no amount. Sets `may_be_list` for one like 101 202 or (1,2), unless the mark is given. */
struct number spelling_parse_amount(struct bytes cell, char decimal, uint8_t *spare, bool *may_be_list);

/* true, yes, on, t and y in any case, and their opposites, as 1 and 0; else FORM_TEXT. */
struct number spelling_parse_boolean(struct bytes cell);

bool spelling_is_nan(struct bytes cell);

/* Takes the next item off a list, whose items stand between spaces, commas, semicolons or bars, in any brackets. The
 * item is empty where two separators meet. Fails after the last. */
bool spelling_next_item(struct bytes *list, char decimal, struct bytes *item);

/* Whether it is a list of numbers, and cannot be read as one number. */
bool spelling_is_list(struct bytes cell, char decimal);
