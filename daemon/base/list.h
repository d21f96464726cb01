/* An intrusive, circular, doubly linked list. A link that is in no list points to itself. */
#pragma once

#include <stdbool.h>

#include "base/macro.h"

struct list {
    struct list *previous, *next;
};

static inline void list_init(struct list *list)
{
    list->previous = list->next = list;
}

/* For a link: whether it is in no list. */
static inline bool list_is_empty(const struct list *list)
{
    return list->next == list;
}

static inline void list_append(struct list *list, struct list *link)
{
    *link = (struct list){list->previous, list};
    list->previous->next = link;
    list->previous = link;
}

/* Harmless on a link that is in no list. */
static inline void list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Removes and returns the first link of a list that is not empty. */
static inline struct list *list_shift(struct list *list)
{
    struct list *link = list->next;
    list->next = link->next;
    link->next->previous = list;
    list_init(link);
    return link;
}

/* Moves everything in `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_is_empty(from))
        return;
    from->next->previous = to->previous;
    to->previous->next = from->next;
    from->previous->next = to;
    to->previous = from->previous;
    list_init(from);
}

#define list_first(list, type, member) container_of((list)->next, type, member)

/* The body may remove the item in hand, but no other. */
#define list_for_each(item, list, type, member)                                                                        \
    for (type *item = list_first(list, type, member), *item##_after;                                                   \
         &item->member != (list) && (item##_after = list_first(&item->member, type, member), true);                    \
         item = item##_after)
