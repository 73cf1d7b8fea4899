/*
 * key_check.h
 *		Whether batches can still be drawn along a table's key.
 */
#ifndef BACKFILL_KEY_CHECK_H
#define BACKFILL_KEY_CHECK_H

#include "split/piece.h"

/* Raises an error if not. The table stays locked, so the answer holds for the transaction. */
extern void key_check(const Splitting *splitting);

#endif
