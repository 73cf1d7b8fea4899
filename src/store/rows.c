/*
 * rows.c
 *		The rows that queries on our tables return, read by column name.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/rangetypes.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "store/rows.h"

Datum
row_datum(const Row *row, const char *column, bool *is_null)
{
	int number = SPI_fnumber(row->description, column);

	if (number <= 0)
		elog(ERROR, "the query has no column \"%s\"", column);
	return SPI_getbinval(row->tuple, row->description, number, is_null);
}

bool
row_is_null(const Row *row, const char *column)
{
	bool is_null;

	(void) row_datum(row, column, &is_null);
	return is_null;
}

bool
row_bool(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return !is_null && DatumGetBool(value);
}

int32
row_int32(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return is_null ? 0 : DatumGetInt32(value);
}

int64
row_int64(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return is_null ? 0 : DatumGetInt64(value);
}

Oid
row_oid(const Row *row, const char *column)
{
	return (Oid) row_int32(row, column);
}

char *
row_text(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return is_null ? NULL : TextDatumGetCString(value);
}

Jsonb *
row_jsonb(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return is_null ? NULL : DatumGetJsonbPCopy(value);
}

List *
row_texts(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return is_null ? NIL : texts_from_array(DatumGetArrayTypeP(value));
}

Interval *
row_interval(const Row *row, const char *column)
{
	bool is_null;
	Datum value = row_datum(row, column, &is_null);

	return is_null ? NULL
				   : memcpy(palloc(sizeof(Interval)), DatumGetPointer(value), sizeof(Interval));
}

Row *
row_from_datum(Datum composite)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(composite);
	Row *row = palloc(sizeof(Row));

	row->description = lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(header),
												   HeapTupleHeaderGetTypMod(header));
	row->tuple = palloc(sizeof(HeapTupleData));
	*row->tuple = (HeapTupleData){.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	return row;
}

Slice
row_slice(const Row *row)
{
	bool is_null;
	Datum start = row_datum(row, "interval_start", &is_null);

	if (is_null)
		return (Slice){.has_interval = false};
	return slice_of_interval(DatumGetInt64(start), row_int64(row, "interval_end"));
}

List *
texts_from_array(ArrayType *array)
{
	List *texts = NIL;
	Datum *items;
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &items, NULL, &count);
	for (int i = 0; i < count; i++)
		texts = lappend(texts, TextDatumGetCString(items[i]));
	return texts;
}

ArrayType *
texts_to_array(const List *texts)
{
	int count = list_length(texts);
	Datum *items = palloc(count * sizeof(Datum));

	for (int i = 0; i < count; i++)
		items[i] = CStringGetTextDatum(list_nth(texts, i));
	return construct_array(items, count, TEXTOID, -1, false, TYPALIGN_INT);
}

bool
texts_contain(const List *texts, const char *text)
{
	ListCell *cell;

	foreach (cell, texts)
	{
		if (strcmp(lfirst(cell), text) == 0)
			return true;
	}
	return false;
}

List *
slices_from_array(ArrayType *array)
{
	TypeCacheEntry *type = lookup_type_cache(TSTZRANGEOID, TYPECACHE_RANGE_INFO);
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	List *slices = NIL;
	Datum element;
	bool isnull;

	while (array_iterate(elements, &element, &isnull))
	{
		Slice *slice = palloc0(sizeof(Slice));
		RangeBound start;
		RangeBound end;
		bool is_empty;

		slices = lappend(slices, slice);
		if (isnull)
			continue;
		range_deserialize(type, DatumGetRangeTypeP(element), &start, &end, &is_empty);
		*slice = slice_of_interval(DatumGetTimestampTz(start.val), DatumGetTimestampTz(end.val));
	}
	return slices;
}

List *
rows_from_array(Datum array)
{
	ArrayIterator elements = array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	List *rows = NIL;
	Datum element;
	bool is_null;

	while (array_iterate(elements, &element, &is_null))
		rows = lappend(rows, row_from_datum(element));
	return rows;
}
