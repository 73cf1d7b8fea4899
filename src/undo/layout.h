/*
 * layout.h
 *		The columns that saved rows have, and how they fit the table as it is now.
 */
#ifndef BACKFILL_LAYOUT_H
#define BACKFILL_LAYOUT_H

#include "storage/lockdefs.h"

#include "store/rows.h"
#include "undo/format.h"

typedef struct LayoutColumn
{
	int offset; /* among the table's attributes */
	Format *format;
} LayoutColumn;

typedef struct Layout
{
	Oid relid;
	List *saved;      /* of LayoutColumn, in the order in which a row has their values */
	Bitmapset *added; /* the numbers of those that the table has gained since */
	int encoding;
	bool is_restored;
} Layout;

/* Make a row of saved_table for rows of this type. Needs an active snapshot. */
extern Layout *layout_store(int64 backfill_id, int64 change_set_id, int position, Oid relid,
							TupleDesc type);

/*
 * From a row of saved_table. It locks the table, and raises an error if that is gone or does not
 * fit. It runs no code of users'.
 */
extern Layout *layout_load(const Row *stored, LOCKMODE lock);

#endif
