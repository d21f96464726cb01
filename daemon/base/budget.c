#include "base/budget.h"

#include <assert.h>
#include <stddef.h>

void budget_init(struct budget *budget, struct budget *parent, uint64_t limit)
{
    *budget = (struct budget){.parent = parent, .limit = limit};
}

void budget_deinit(struct budget *budget)
{
    assert(atomic_load(&budget->used) == 0);
}

static bool fits(const struct budget *budget, uint64_t used, uint64_t bytes)
{
    uint64_t limit = budget->limit;
    return bytes == 0 || (bytes <= limit && used <= limit - bytes);
}

struct budget *budget_lacking(struct budget *budget, uint64_t bytes)
{
    while (budget && fits(budget, budget->used, bytes))
        budget = budget->parent;
    return budget;
}

static bool account_take(struct budget *budget, uint64_t bytes, bool force)
{
    uint64_t used = budget->used;
    do {
        if (!force && !fits(budget, used, bytes))
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
    if (used + bytes > budget->peak)
        budget->peak = used + bytes;
    return true;
}

static bool take(struct charge *charge, struct budget *budget, uint64_t bytes, bool force)
{
    assert(charge->bytes == 0 || charge->budget == budget);
    for (struct budget *account = budget; account; account = account->parent) {
        if (account_take(account, bytes, force))
            continue;
        for (struct budget *taken = budget; taken != account; taken = taken->parent)
            taken->used -= bytes;
        return false;
    }
    for (struct budget *account = budget; account && !account->is_passing; account = account->parent)
        account->lasting += bytes;
    charge->budget = budget;
    charge->bytes += bytes;
    return true;
}

bool charge_take(struct charge *charge, struct budget *budget, uint64_t bytes)
{
    return take(charge, budget, bytes, false);
}

void charge_force(struct charge *charge, struct budget *budget, uint64_t bytes)
{
    take(charge, budget, bytes, true);
}

void charge_reduce(struct charge *charge, uint64_t bytes)
{
    assert(bytes <= charge->bytes);
    for (struct budget *account = charge->budget; account && bytes; account = account->parent)
        account->used -= bytes;
    for (struct budget *account = charge->budget; account && bytes && !account->is_passing; account = account->parent)
        account->lasting -= bytes;
    charge->bytes -= bytes;
}

void charge_refund(struct charge *charge)
{
    charge_reduce(charge, charge->bytes);
    charge->budget = NULL;
}
