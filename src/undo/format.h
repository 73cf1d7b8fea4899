/*
 * format.h
 *		How the values of a type are saved.
 *
 * The bytes depend on no setting, server version or processor. A type's text would not do for
 * everything: it is slow, it loses an XML declaration and the sign of a NaN, and reading it runs
 * the checks of domains. So values that hold other values are taken apart, the commonest types are
 * copied, and only the rest are saved as text.
 */
#ifndef BACKFILL_FORMAT_H
#define BACKFILL_FORMAT_H

#include "fmgr.h"
#include "utils/typcache.h"

#include "undo/chunks.h"

typedef enum FormatKind
{
	FORMAT_WORD,       /* passed by value: its bytes, the lowest first */
	FORMAT_BYTES,      /* bytea */
	FORMAT_CHARACTERS, /* stored as text is */
	FORMAT_TEXT,       /* what its output function gives */
	FORMAT_BINARY,     /* what its send function gives */
	FORMAT_OBJECT,     /* an enum or a reg* type: the OID, and the name for after a restore */
	FORMAT_ARRAY,
	FORMAT_COMPOSITE,
	FORMAT_RANGE,
	FORMAT_MULTIRANGE
} FormatKind;

typedef struct Format
{
	FormatKind kind;
	TypeCacheEntry *type; /* never a domain */
	Oid domain;           /* over that type, or InvalidOid */
	void *domain_state;

	/* The type in words. A value can be read with any format that has the same. */
	const char *description;

	/* Of an array's elements, a range's bounds or a multirange's ranges. */
	struct Format *element;

	/* Of a composite type: one for each attribute, and NULL for those that are dropped. */
	struct Format **fields;
	TupleDesc row_type;

	FmgrInfo output;
	FmgrInfo input;
	Oid input_parameter;
} Format;

/* It only reads the catalogs. Everything is in the current memory context. */
extern Format *format_of(Oid type, int32 typmod);

/* This and the next need the settings of exact_text_begin, and leak into the current context. */
extern void format_write(Format *format, NullableDatum value, Chunks *chunks);

typedef struct Reading
{
	Chunks *chunks;
	int encoding;        /* of the database that wrote them */
	bool is_restored;    /* that was another database, with other OIDs */
	bool checks_domains; /* the values are going to be stored */
} Reading;

extern NullableDatum format_read(Format *format, const Reading *reading);

/* If it is a domain's, raise an error unless that allows the value. */
extern void format_check_domain(Format *format, NullableDatum value);

#endif
