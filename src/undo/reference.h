/*
 * reference.h
 *		backfill_catalog.reference: a table or a column, followed through renames and dumps.
 */
#ifndef BACKFILL_REFERENCE_H
#define BACKFILL_REFERENCE_H

#include "access/attnum.h"

typedef struct Reference
{
	Oid table;         /* may have been dropped since, and is then InvalidOid after a restore */
	AttrNumber column; /* 0 for the table itself */
	bool is_restored;  /* it came from text, so other OIDs that were noted with it mean nothing */
} Reference;

extern Datum reference_to_datum(Reference reference);
extern Reference reference_from_datum(Datum datum);

#endif
