/*
 * multiset.h
 *		Telling whether some rows of the target are, as a multiset, byte for byte the source's.
 */
#ifndef BACKFILL_MULTISET_H
#define BACKFILL_MULTISET_H

#include "statement/source_rows.h"

typedef struct MultisetTest
{
	const SourceRows *source;
	bool differs; /* for certain; more rows will not change that */
	struct Images *images;
} MultisetTest;

/* A RowCallback for the target's rows, laid out as the stored ones; arg is the test. */
extern void multiset_add(TupleTableSlot *row, void *arg);

/* Were they the same? */
extern bool multiset_finish(MultisetTest *test);

#endif
