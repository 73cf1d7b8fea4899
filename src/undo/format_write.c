/*
 * format_write.c
 *		Saving a value. format_read.c is its mirror image.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/multirangetypes.h"

#include "compat.h"
#include "store/identity.h"
#include "undo/format.h"

static void
write_string(const char *bytes, Size length, Chunks *chunks)
{
	chunks_put_number(chunks, (uint32) length);
	chunks_put(chunks, bytes, length);
}

static void
write_varlena(Datum value, Chunks *chunks)
{
	const struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

	write_string(VARDATA_ANY(plain), VARSIZE_ANY_EXHDR(plain), chunks);
}

static void
write_word(const TypeCacheEntry *type, Datum value, Chunks *chunks)
{
	uint64 bits = type->typlen == sizeof(uint64) ? DatumGetUInt64(value) : DatumGetUInt32(value);
	uint8 bytes[sizeof(uint64)];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8) (bits >> (BITS_PER_BYTE * i));
	chunks_put(chunks, bytes, type->typlen);
}

static void
write_text(Format *format, Datum value, Chunks *chunks)
{
	const char *text = OutputFunctionCall(&format->output, value);

	write_string(text, strlen(text), chunks);
}

/* A send function converts text to the client's encoding. */
static void
write_binary(Format *format, Datum value, Chunks *chunks)
{
	int level = NewGUCNestLevel();
	bytea *sent;

	settings_pin("client_encoding", GetDatabaseEncodingName());
	sent = SendFunctionCall(&format->output, value);
	AtEOXact_GUC(false, level);
	write_varlena(PointerGetDatum(sent), chunks);
}

static void
write_array(Format *format, Datum value, Chunks *chunks)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	NullableDatum element;

	chunks_put_number(chunks, ARR_NDIM(array));
	for (int i = 0; i < ARR_NDIM(array); i++)
	{
		chunks_put_number(chunks, ARR_DIMS(array)[i]);
		chunks_put_number(chunks, (uint32) ARR_LBOUND(array)[i]);
	}
	while (array_iterate(elements, &element.value, &element.isnull))
	{
		CHECK_FOR_INTERRUPTS();
		format_write(format->element, element, chunks);
	}
}

static void
write_composite(Format *format, Datum value, Chunks *chunks)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(value);
	HeapTupleData row = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	int count = format->row_type->natts;
	Datum *values = palloc(count * sizeof(Datum));
	bool *nulls = palloc(count * sizeof(bool));

	check_stack_depth();
	heap_deform_tuple(&row, format->row_type, values, nulls);
	for (int i = 0; i < count; i++)
	{
		if (format->fields[i] != NULL)
			format_write(format->fields[i], (NullableDatum){values[i], nulls[i]}, chunks);
	}
}

static void
write_bound(Format *format, const RangeBound *bound, Chunks *chunks)
{
	chunks_put_number(chunks, bound->inclusive);
	chunks_put_number(chunks, bound->infinite);
	if (!bound->infinite)
		format_write(format, (NullableDatum){bound->val, false}, chunks);
}

static void
write_range(Format *format, Datum value, Chunks *chunks)
{
	RangeBound lower;
	RangeBound upper;
	bool is_empty;

	range_deserialize(format->type, DatumGetRangeTypeP(value), &lower, &upper, &is_empty);
	chunks_put_number(chunks, is_empty);
	if (is_empty)
		return;
	write_bound(format->element, &lower, chunks);
	write_bound(format->element, &upper, chunks);
}

static void
write_multirange(Format *format, Datum value, Chunks *chunks)
{
	RangeType **ranges;
	int32 count;

	multirange_deserialize(format->element->type, DatumGetMultirangeTypeP(value), &count, &ranges);
	chunks_put_number(chunks, count);
	for (int i = 0; i < count; i++)
		write_range(format->element, RangeTypePGetDatum(ranges[i]), chunks);
}

void
format_write(Format *format, NullableDatum value, Chunks *chunks)
{
	chunks_put_number(chunks, value.isnull);
	if (value.isnull)
		return;
	switch (format->kind)
	{
		case FORMAT_WORD:
			write_word(format->type, value.value, chunks);
			break;
		case FORMAT_BYTES:
		case FORMAT_CHARACTERS:
			write_varlena(value.value, chunks);
			break;
		case FORMAT_TEXT:
			write_text(format, value.value, chunks);
			break;
		case FORMAT_BINARY:
			write_binary(format, value.value, chunks);
			break;
		case FORMAT_OBJECT:
			chunks_put_number(chunks, DatumGetObjectId(value.value));
			write_text(format, value.value, chunks);
			break;
		case FORMAT_ARRAY:
			write_array(format, value.value, chunks);
			break;
		case FORMAT_COMPOSITE:
			write_composite(format, value.value, chunks);
			break;
		case FORMAT_RANGE:
			write_range(format, value.value, chunks);
			break;
		case FORMAT_MULTIRANGE:
			write_multirange(format, value.value, chunks);
			break;
	}
}
