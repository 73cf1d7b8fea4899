/*
 * format.h
 *		How the values of a type are saved.
 *
 * A value has to come back with the very bytes that it had, or an undo would take its row for one
 * that has changed since. Its text is not enough for that: it rounds a seg, drops an XML
 * declaration and forgets that an enum's label is an OID. Nor are its bytes, which mean nothing
 * where a dump is restored, with other OIDs and perhaps on another processor.
 *
 * So both are saved, and after a restore the text gives what the dump gave the table's own rows.
 * The commonest types have one form that serves for both.
 */
#ifndef BACKFILL_FORMAT_H
#define BACKFILL_FORMAT_H

#include "fmgr.h"

#include "undo/chunks.h"

/*
 * Saved rows outlast an upgrade. Raise this with any change to their bytes, which includes giving a
 * type another kind, and go on reading the earlier versions.
 */
#define FORMAT_VERSION 1

typedef enum FormatKind
{
	FORMAT_WORD,       /* passed by value: its bytes, the lowest first */
	FORMAT_BYTES,      /* bytea */
	FORMAT_CHARACTERS, /* stored as text is */
	FORMAT_TEXT,       /* what its output function gives, which loses nothing */
	FORMAT_BOTH        /* its bytes, and then that text */
} FormatKind;

typedef struct Format
{
	FormatKind kind;
	Oid type; /* never a domain */
	int16 length;
	bool is_by_value;
	Oid domain; /* over that type, or InvalidOid */
	void *domain_state;

	/* The type in words. A value can be read with any format that has the same. */
	const char *description;

	/* The OIDs and lengths of the types within it. Bytes are good only while this is the same. */
	const char *signature;

	FmgrInfo output;
	FmgrInfo input;
	Oid input_parameter;

	/* Set by format_read_header. */
	int encoding;
	bool is_restored;
	bool trusts_bytes;

	bool gives_text; /* set by format_avoid_checks */
} Format;

/* It only reads the catalogs. Everything is in the current memory context. */
extern Format *format_of(Oid type, int32 typmod);

/* If it is a domain's, raise an error unless that allows the value. */
extern void format_check_domain(Format *format, NullableDatum value);

/*
 * A header comes once, before the values. Writing needs the settings of exact_text_begin. All of
 * these leak into the current memory context.
 */
extern void format_write_header(const Format *format, Chunks *chunks);
extern void format_write(Format *format, NullableDatum value, Chunks *chunks);

/* Of the database that wrote them: its encoding, and whether it was another. */
extern void format_read_header(Format *format, int encoding, bool is_restored, Chunks *chunks);
extern NullableDatum format_read(Format *format, Chunks *chunks);

/*
 * After the header: have format_read run no check of a domain. Returns true if it will therefore
 * give each value's text, as a datum of type text. Only a type of variable length is so affected.
 */
extern bool format_avoid_checks(Format *format);

#endif
