/*
 * piece.h
 *		Work that is split by key or by value: what it is split by, and one run's part of it.
 *
 * Both are stored as jsonb, with every value as text, so that they survive a dump whatever the
 * types are. Reading them looks nothing up in the catalogs.
 */
#ifndef BACKFILL_PIECE_H
#define BACKFILL_PIECE_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "split/slice.h"

/* The type and the collation are qualified and quoted. */
typedef struct SplitColumn
{
	const char *name;
	const char *type;
	const char *collation; /* of a key's index; NULL if there is none */
	bool nulls_first;      /* likewise, when it is read in ascending order */
} SplitColumn;

/* {"table": …, "columns": [{"name": …, "type": …, "collation": …, "nulls_first": …}]} */
typedef struct Splitting
{
	const char *table; /* qualified and quoted; NULL if it goes by value */
	List *columns;     /* of SplitColumn; NIL if it goes by time */
} Splitting;

/*
 * Each list has a text for each column, and is NIL if it is not there. The members of the jsonb
 * have the same names.
 *
 * A batch is stored with its bounds before anybody knows how many keys lie between them. It is
 * *drawn* when its run starts (keys.c).
 */
typedef struct Piece
{
	List *values; /* of a row of for_each; NULL stands for null */
	List *marks;  /* hashes of those, as in Slice */

	List *after; /* the batch's keys are above this one */
	List *until; /* and at most this one */
	List *first; /* the least and the greatest of them when it was drawn */
	List *last;

	List *goal;        /* of a batch that is open at its end: the greatest key, when it was read */
	bool is_last_pass; /* it will not be read again */
	int64 size;        /* of one that is not drawn: that of the batch before it, or 0 */
	int64 most;        /* of one that has been halved: its new size, or 0 */

	const char *label; /* of a run of an undo, which has nothing else of the above */
} Piece;

/* NULL gives one with nothing in it. */
extern Splitting splitting_from_jsonb(Jsonb *stored);
extern Piece piece_from_jsonb(Jsonb *stored);

/* For a splitting by value, which has only names and types. */
extern Jsonb *splitting_to_jsonb(const Splitting *splitting);
extern Jsonb *piece_to_jsonb(const Piece *piece);

/* The slice of a run that has this piece, which may be NULL. */
extern Slice piece_slice(Jsonb *stored);

#endif
