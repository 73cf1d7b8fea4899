/*
 * format_values.c
 *		Saving a value, and reading it back.
 */
#include "postgres.h"

#include <math.h>

#include "access/transam.h"
#include "catalog/pg_type_d.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/memutils.h"

#include "compat.h"
#include "split/exact_text.h"
#include "undo/format.h"

static void
write_string(const char *bytes, Size length, Chunks *chunks)
{
	chunks_put_number(chunks, (uint32) length);
	chunks_put(chunks, bytes, length);
}

/* A zero follows its bytes. */
static bytea *
read_string(Chunks *chunks)
{
	uint32 length = chunks_get_number(chunks);
	bytea *bytes;

	chunks_expect(chunks, length <= MaxAllocSize - VARHDRSZ);
	bytes = palloc_extended(VARHDRSZ + length + 1, MCXT_ALLOC_HUGE);
	SET_VARSIZE(bytes, VARHDRSZ + length);
	chunks_get(chunks, VARDATA(bytes), length);
	VARDATA(bytes)[length] = '\0';
	return bytes;
}

static void
write_word(const Format *format, Datum value, Chunks *chunks)
{
	uint64 bits = format->length == sizeof(uint64) ? DatumGetUInt64(value) : DatumGetUInt32(value);
	uint8 bytes[sizeof(uint64)];

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8) (bits >> (BITS_PER_BYTE * i));
	chunks_put(chunks, bytes, format->length);
}

static Datum
read_word(const Format *format, Chunks *chunks)
{
	uint8 bytes[sizeof(uint64)] = {0};
	uint64 bits = 0;

	chunks_get(chunks, bytes, format->length);
	for (size_t i = 0; i < sizeof(bytes); i++)
		bits |= (uint64) bytes[i] << (BITS_PER_BYTE * i);
	switch (format->length)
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

/* A NaN has many bit patterns, of which a dump has left the table only one. */
static Datum
as_if_dumped(const Format *format, Datum word)
{
	if (format->type == FLOAT4OID && isnan(DatumGetFloat4(word)))
		return Float4GetDatum(get_float4_nan());
	if (format->type == FLOAT8OID && isnan(DatumGetFloat8(word)))
		return Float8GetDatum(get_float8_nan());
	return word;
}

/* The length comes first, so that a reader can skip the bytes even if the type has changed. */
static void
write_bytes(const Format *format, Datum value, Chunks *chunks)
{
	if (format->is_by_value)
	{
		chunks_put_number(chunks, format->length);
		write_word(format, value, chunks);
	}
	else if (format->length > 0)
		write_string(DatumGetPointer(value), format->length, chunks);
	else
	{
		const struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

		write_string(VARDATA_ANY(plain), VARSIZE_ANY_EXHDR(plain), chunks);
	}
}

static Datum
read_bytes(const Format *format, Chunks *chunks)
{
	void *bytes;

	if (format->length < 0)
		return PointerGetDatum(read_string(chunks));
	chunks_expect(chunks, chunks_get_number(chunks) == (uint32) format->length);
	if (format->is_by_value)
		return read_word(format, chunks);
	bytes = palloc(format->length);
	chunks_get(chunks, bytes, format->length);
	return PointerGetDatum(bytes);
}

/* The result is VARDATA(bytes) itself if nothing had to be converted. */
static char *
in_our_encoding(const Format *format, bytea *bytes)
{
	if (!format->is_restored)
		return VARDATA(bytes);
	return pg_any_to_server(VARDATA(bytes), (int) (VARSIZE(bytes) - VARHDRSZ), format->encoding);
}

static Datum
read_characters(const Format *format, Chunks *chunks)
{
	bytea *bytes = read_string(chunks);
	const char *text = in_our_encoding(format, bytes);

	return text == VARDATA(bytes) ? PointerGetDatum(bytes) : CStringGetTextDatum(text);
}

static void
write_text(Format *format, Datum value, Chunks *chunks)
{
	const char *text = OutputFunctionCall(&format->output, value);

	write_string(text, strlen(text), chunks);
}

static Datum
read_text(Format *format, Chunks *chunks)
{
	return InputFunctionCall(&format->input, in_our_encoding(format, read_string(chunks)),
							 format->input_parameter, -1);
}

/* The settings are fixed only meanwhile, since a domain's check may rely on the user's own. */
static Datum
read_either(Format *format, Chunks *chunks)
{
	Datum value;
	int level;

	if (format->trusts_bytes)
	{
		value = read_bytes(format, chunks);
		pfree(read_string(chunks));
		return value;
	}
	pfree(read_string(chunks));
	if (format->gives_text)
		return read_characters(format, chunks);
	level = exact_text_begin();
	value = read_text(format, chunks);
	exact_text_end(level);
	return value;
}

void
format_write_header(const Format *format, Chunks *chunks)
{
	if (format->kind == FORMAT_BOTH)
		write_string(format->signature, strlen(format->signature), chunks);
}

void
format_read_header(Format *format, int encoding, bool is_restored, Chunks *chunks)
{
	format->encoding = encoding;
	format->is_restored = is_restored;
	if (format->kind == FORMAT_BOTH)
		format->trusts_bytes =
			strcmp(VARDATA(read_string(chunks)), format->signature) == 0 && !is_restored;
}

/*
 * The input function of an array, a range or a composite type checks the domains within it. Whether
 * there are any is not asked, since the type's owner could add one just afterwards.
 */
bool
format_avoid_checks(Format *format)
{
	format->gives_text = format->kind == FORMAT_BOTH && !format->trusts_bytes &&
						 format->type >= FirstNormalObjectId && format->length == -1;
	return format->gives_text;
}

void
format_write(Format *format, NullableDatum value, Chunks *chunks)
{
	chunks_put_number(chunks, value.isnull);
	if (value.isnull)
		return;
	if (format->kind == FORMAT_WORD)
		write_word(format, value.value, chunks);
	else if (format->kind != FORMAT_TEXT)
		write_bytes(format, value.value, chunks);
	if (format->kind == FORMAT_TEXT || format->kind == FORMAT_BOTH)
		write_text(format, value.value, chunks);
}

static Datum
read_not_null(Format *format, Chunks *chunks)
{
	switch (format->kind)
	{
		case FORMAT_WORD:
			return format->is_restored ? as_if_dumped(format, read_word(format, chunks))
									   : read_word(format, chunks);
		case FORMAT_BYTES:
			return read_bytes(format, chunks);
		case FORMAT_CHARACTERS:
			return read_characters(format, chunks);
		case FORMAT_TEXT:
			return read_text(format, chunks);
		case FORMAT_BOTH:
			return read_either(format, chunks);
	}
	pg_unreachable();
}

NullableDatum
format_read(Format *format, Chunks *chunks)
{
	if (chunks_get_number(chunks) != 0)
		return (NullableDatum){.isnull = true};
	return (NullableDatum){read_not_null(format, chunks), false};
}
