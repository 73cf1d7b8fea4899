/*
 * rows.h
 *		The rows that queries on our tables return, read by column name.
 */
#ifndef BACKFILL_ROWS_H
#define BACKFILL_ROWS_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/array.h"
#include "utils/jsonb.h"

#include "split/slice.h"

typedef struct Row
{
	TupleDesc description;
	HeapTuple tuple; /* has no values out of line */
} Row;

extern Datum row_datum(const Row *row, const char *column, bool *is_null);
extern bool row_is_null(const Row *row, const char *column);

/* NULL reads as 0, false, NULL or NIL. Whatever is allocated is in the current memory context. */
extern bool row_bool(const Row *row, const char *column);
extern int32 row_int32(const Row *row, const char *column);
extern int64 row_int64(const Row *row, const char *column); /* timestamptz too */
extern Oid row_oid(const Row *row, const char *column);
extern char *row_text(const Row *row, const char *column);
extern Jsonb *row_jsonb(const Row *row, const char *column);
extern List *row_texts(const Row *row, const char *column);
extern Interval *row_interval(const Row *row, const char *column);

/* A value of a composite type, and an array of them as a list of Row. */
extern Row *row_from_datum(Datum composite);
extern List *rows_from_array(Datum array);

/* From the columns interval_start and interval_end. */
extern Slice row_slice(const Row *row);

/* Between text[] and a list of char *. */
extern List *texts_from_array(ArrayType *array);
extern ArrayType *texts_to_array(const List *texts);
extern bool texts_contain(const List *texts, const char *text);

/* An array of tstzrange as a list of Slice *. A null is a run that has no interval. */
extern List *slices_from_array(ArrayType *array);

#endif
