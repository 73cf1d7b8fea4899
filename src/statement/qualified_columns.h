/*
 * qualified_columns.h
 *		Taking the target's name off the columns that a statement assigns, as in SET t.v = 1.
 */
#ifndef BACKFILL_QUALIFIED_COLUMNS_H
#define BACKFILL_QUALIFIED_COLUMNS_H

#include "nodes/nodes.h"

/* Changes a raw parse tree that is about to be analysed. It may lock the target, as that will. */
extern void unqualify_columns(Node *raw);

#endif
