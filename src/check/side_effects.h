/*
 * side_effects.h
 *		Warning of the triggers, foreign keys and functions that may write rows for a statement.
 */
#ifndef BACKFILL_SIDE_EFFECTS_H
#define BACKFILL_SIDE_EFFECTS_H

#include "guards/guards.h"
#include "statement/unseen.h"

/* Of the triggers and foreign keys of a target and its children, whose OIDs are in "family". */
extern void side_effects_of_write(Review *review, const TableWrite *write, const List *family);

/* Of the functions in a rewritten query or an expression. */
extern void side_effects_of_calls(Review *review, Node *tree);

#endif
