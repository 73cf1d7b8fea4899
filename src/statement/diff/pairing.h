/*
 * pairing.h
 *		Pairing old rows with new ones that fit in memory.
 */
#ifndef BACKFILL_PAIRING_H
#define BACKFILL_PAIRING_H

#include "statement/diff/addresses.h"
#include "statement/diff/comparison.h"

/* What all the pairings of one diff go by, and what they have found. */
typedef struct Findings
{
	MemoryContext context;
	const DiffLayout *layout;
	Comparison *comparison;
	TupleDesc new_type;
	TupleDesc old_type;

	int64 unchanged;   /* old rows that stay as they are */
	Numbers needed;    /* the new rows that must still be written, counted from 0 */
	Addresses removed; /* the removable old rows that were paired with none */
} Findings;

typedef struct Pairing Pairing;

/* The memory that a pairing needs for so many hashes, beside the rows themselves. */
extern uint64 pairing_overhead(uint64 hashes);

/*
 * For new rows with at most so many different hashes. If they are not to be copied, each must be a
 * minimal tuple that stays where it is until the end.
 */
extern Pairing *pairing_begin(Findings *findings, uint64 hashes, bool copies_rows);

/* All new rows come before any old one. */
extern void pairing_add_new(Pairing *pairing, uint64 hash, int64 number, TupleTableSlot *row);
extern void pairing_add_old(Pairing *pairing, uint64 hash, TupleTableSlot *row);

/* Try to add an old row without its hash, by guessing that both sides are in the same order. */
extern bool pairing_add_old_in_order(Pairing *pairing, TupleTableSlot *row);

extern void pairing_finish(Pairing *pairing);

#endif
