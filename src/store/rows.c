/*
 * rows.c
 *		The rows that catalog queries return, read by column name.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"

#include "store/rows.h"

Datum
row_datum(const Row *row, const char *column, bool *is_null)
{
	int number = SPI_fnumber(row->description, column);

	if (number <= 0)
		elog(ERROR, "the catalog query has no column \"%s\"", column);
	return SPI_getbinval(row->tuple, row->description, number, is_null);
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
