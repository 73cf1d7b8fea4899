/*
 * spill.h
 *		Pairing old rows with new ones that do not fit in memory.
 */
#ifndef BACKFILL_SPILL_H
#define BACKFILL_SPILL_H

#include "statement/diff/pairing.h"

typedef struct Spill Spill;

/* Can a pairing have so many bytes? */
extern bool spill_is_needless(uint64 bytes);

/* These do what those of pairing.h do. */
extern Spill *spill_begin(Findings *findings);
extern void spill_add_new(Spill *spill, uint64 hash, int64 number, TupleTableSlot *row);
extern void spill_add_old(Spill *spill, uint64 hash, TupleTableSlot *row);
extern void spill_finish(Spill *spill);

#endif
