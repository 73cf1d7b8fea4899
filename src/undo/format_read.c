/*
 * format_read.c
 *		Reading a saved value back. format_write.c is its mirror image.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/multirangetypes.h"
#include "utils/syscache.h"

#include "compat.h"
#include "split/exact_text.h"
#include "store/identity.h"
#include "undo/format.h"

static bool
read_flag(const Reading *reading)
{
	return chunks_get_number(reading->chunks) != 0;
}

static int
read_count(const Reading *reading, Size most)
{
	uint32 count = chunks_get_number(reading->chunks);

	chunks_expect(reading->chunks, count <= most);
	return (int) count;
}

/* A zero follows its bytes. */
static bytea *
read_bytes(const Reading *reading)
{
	int length = read_count(reading, MaxAllocSize - VARHDRSZ);
	bytea *bytes = palloc_extended(VARHDRSZ + length + 1, MCXT_ALLOC_HUGE);

	SET_VARSIZE(bytes, VARHDRSZ + length);
	chunks_get(reading->chunks, VARDATA(bytes), length);
	VARDATA(bytes)[length] = '\0';
	return bytes;
}

/* The result is VARDATA(bytes) itself if nothing had to be converted. */
static char *
in_our_encoding(bytea *bytes, const Reading *reading)
{
	return pg_any_to_server(VARDATA(bytes), (int) (VARSIZE(bytes) - VARHDRSZ), reading->encoding);
}

static Datum
read_characters(const Reading *reading)
{
	bytea *bytes = read_bytes(reading);
	const char *text = in_our_encoding(bytes, reading);

	return text == VARDATA(bytes) ? PointerGetDatum(bytes) : CStringGetTextDatum(text);
}

static Datum
read_word(const TypeCacheEntry *type, const Reading *reading)
{
	uint8 bytes[sizeof(uint64)] = {0};
	uint64 bits = 0;

	chunks_get(reading->chunks, bytes, type->typlen);
	for (size_t i = 0; i < sizeof(bytes); i++)
		bits |= (uint64) bytes[i] << (BITS_PER_BYTE * i);
	switch (type->typlen)
	{
		case sizeof(char):
			return CharGetDatum((char) bits);
		case sizeof(int16):
			return Int16GetDatum((int16) bits);
		case sizeof(int32):
			return Int32GetDatum((int32) bits);
		default:
			return UInt64GetDatum(bits);
	}
}

static Datum
from_text(Format *format, bytea *text, const Reading *reading)
{
	return InputFunctionCall(&format->input, in_our_encoding(text, reading),
							 format->input_parameter, -1);
}

/* A receive function converts text from the client's encoding. */
static Datum
read_binary(Format *format, const Reading *reading)
{
	bytea *bytes = read_bytes(reading);
	StringInfoData message = {.data = VARDATA(bytes), .len = (int) (VARSIZE(bytes) - VARHDRSZ)};
	int level = NewGUCNestLevel();
	Datum value;

	settings_pin("client_encoding", pg_encoding_to_char(reading->encoding));
	value = ReceiveFunctionCall(&format->input, &message, format->input_parameter, -1);
	AtEOXact_GUC(false, level);
	return value;
}

/* The column may have been given another enum since. */
static bool
is_value_of(const TypeCacheEntry *type, Oid object)
{
	HeapTuple label;

	if (type->typtype != TYPTYPE_ENUM)
		return true;
	label = SearchSysCacheCopy1(ENUMOID, ObjectIdGetDatum(object));
	return HeapTupleIsValid(label) && ((Form_pg_enum) GETSTRUCT(label))->enumtypid == type->type_id;
}

/* While the OID is good, it follows a rename as the values in the table do. */
static Datum
read_object(Format *format, const Reading *reading)
{
	Oid object = chunks_get_number(reading->chunks);
	bytea *name = read_bytes(reading);
	Datum value;
	int level;

	if (!reading->is_restored && is_value_of(format->type, object))
		return ObjectIdGetDatum(object);
	if (format->type->typtype == TYPTYPE_ENUM)
		return from_text(format, name, reading);

	/* The name is to be looked up in the search_path that it was written for. */
	level = exact_text_begin();
	value = from_text(format, name, reading);
	exact_text_end(level);
	return value;
}

static Datum
read_array(Format *format, const Reading *reading)
{
	const TypeCacheEntry *stored = format->element->type;
	int dimensions = read_count(reading, MAXDIM);
	int sizes[MAXDIM];
	int lower_bounds[MAXDIM];
	Datum *values;
	bool *nulls;
	int count;

	for (int i = 0; i < dimensions; i++)
	{
		sizes[i] = read_count(reading, MaxArraySize);
		lower_bounds[i] = (int) chunks_get_number(reading->chunks);
	}
	count = ArrayGetNItems(dimensions, sizes);
	values = palloc(count * sizeof(Datum));
	nulls = palloc(count * sizeof(bool));
	for (int i = 0; i < count; i++)
	{
		NullableDatum element = format_read(format->element, reading);

		CHECK_FOR_INTERRUPTS();
		values[i] = element.value;
		nulls[i] = element.isnull;
	}
	return PointerGetDatum(construct_md_array(values, nulls, dimensions, sizes, lower_bounds,
											  format->type->typelem, stored->typlen,
											  stored->typbyval, stored->typalign));
}

static Datum
read_composite(Format *format, const Reading *reading)
{
	int count = format->row_type->natts;
	Datum *values = palloc(count * sizeof(Datum));
	bool *nulls = palloc(count * sizeof(bool));

	check_stack_depth();
	for (int i = 0; i < count; i++)
	{
		NullableDatum field = format->fields[i] != NULL ? format_read(format->fields[i], reading)
														: (NullableDatum){.isnull = true};

		values[i] = field.value;
		nulls[i] = field.isnull;
	}
	return HeapTupleGetDatum(heap_form_tuple(format->row_type, values, nulls));
}

static void
read_bound(Format *format, const Reading *reading, RangeBound *bound)
{
	NullableDatum value;

	bound->inclusive = read_flag(reading);
	bound->infinite = read_flag(reading);
	if (bound->infinite)
		return;
	value = format_read(format, reading);
	chunks_expect(reading->chunks, !value.isnull);
	bound->val = value.value;
}

static RangeType *
read_range(Format *format, const Reading *reading)
{
	RangeBound lower = {.lower = true};
	RangeBound upper = {.lower = false};
	bool is_empty = read_flag(reading);

	if (!is_empty)
	{
		read_bound(format->element, reading, &lower);
		read_bound(format->element, reading, &upper);
	}
	return compat_make_any_range(format->type, &lower, &upper, is_empty);
}

static Datum
read_multirange(Format *format, const Reading *reading)
{
	int count = read_count(reading, MaxAllocSize / sizeof(RangeType *));
	RangeType **ranges = palloc(count * sizeof(RangeType *));

	for (int i = 0; i < count; i++)
		ranges[i] = read_range(format->element, reading);
	return MultirangeTypePGetDatum(
		make_multirange(format->type->type_id, format->element->type, count, ranges));
}

static Datum
read_not_null(Format *format, const Reading *reading)
{
	switch (format->kind)
	{
		case FORMAT_WORD:
			return read_word(format->type, reading);
		case FORMAT_BYTES:
			return PointerGetDatum(read_bytes(reading));
		case FORMAT_CHARACTERS:
			return read_characters(reading);
		case FORMAT_TEXT:
			return from_text(format, read_bytes(reading), reading);
		case FORMAT_BINARY:
			return read_binary(format, reading);
		case FORMAT_OBJECT:
			return read_object(format, reading);
		case FORMAT_ARRAY:
			return read_array(format, reading);
		case FORMAT_COMPOSITE:
			return read_composite(format, reading);
		case FORMAT_RANGE:
			return RangeTypePGetDatum(read_range(format, reading));
		case FORMAT_MULTIRANGE:
			return read_multirange(format, reading);
	}
	pg_unreachable();
}

NullableDatum
format_read(Format *format, const Reading *reading)
{
	NullableDatum value = {.isnull = read_flag(reading)};

	if (!value.isnull)
		value.value = read_not_null(format, reading);
	if (reading->checks_domains)
		format_check_domain(format, value);
	return value;
}
