/*
 * format.c
 *		Choosing how the values of a type are saved, and telling whether two types are alike.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_namespace_d.h"
#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "undo/format.h"

/* A Format's two strings, while they are being written. */
typedef struct Portrait
{
	StringInfo description;
	StringInfo signature;
} Portrait;

static void describe(const Portrait *portrait, Oid type, int32 typmod);

/* This is part of what FORMAT_VERSION stands for. */
static FormatKind
kind_of(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case CHAROID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case MONEYOID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return FORMAT_WORD;
		case BYTEAOID:
			return FORMAT_BYTES;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case JSONOID:
			return FORMAT_CHARACTERS;
		case NUMERICOID:
		case UUIDOID:
		case JSONBOID:
			return FORMAT_TEXT;
		default:
			return FORMAT_BOTH;
	}
}

/* Fields are described with their names, or one could pass for another that it has replaced. */
static void
describe_fields(const Portrait *portrait, Oid type)
{
	TupleDesc fields = lookup_rowtype_tupdesc_copy(type, -1);
	const char *separator = "";

	appendStringInfoChar(portrait->description, '(');
	for (int i = 0; i < fields->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(fields, i);

		if (field->attisdropped)
			continue;

		/* A dropped field keeps its place among the bytes, which matters only to those after it. */
		appendStringInfo(portrait->signature, "%d=%u:", i, field->atttypid);
		appendStringInfo(portrait->description, "%s%s ", separator, NameStr(field->attname));
		describe(portrait, field->atttypid, field->atttypmod);
		separator = ", ";
	}
	appendStringInfoChar(portrait->description, ')');
}

/*
 * Its name in pg_type, and its modifier. format_type would depend on settings, and on the schema
 * that an extension is in. It would also call that extension's code, perhaps as a superuser.
 */
static void
describe_base_type(StringInfo description, Oid type, int32 typmod)
{
	HeapTuple row = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for type %u", type);
	form = (Form_pg_type) GETSTRUCT(row);
	appendStringInfoString(description, NameStr(form->typname));
	if (typmod < 0)
		return;
	if (form->typnamespace != PG_CATALOG_NAMESPACE || !OidIsValid(form->typmodout))
		appendStringInfo(description, "(%d)", typmod);
	else
		appendStringInfoString(
			description, DatumGetCString(OidFunctionCall1(form->typmodout, Int32GetDatum(typmod))));
}

/* The names of domains, enums, ranges and composite types are left out, so they may be changed. */
static void
describe(const Portrait *portrait, Oid type, int32 typmod)
{
	Oid base = getBaseTypeAndTypmod(type, &typmod);
	Oid element = get_element_type(base);
	char kind = get_typtype(base);

	check_stack_depth();
	appendStringInfo(portrait->signature, "%u/%d(", base, get_typlen(base));
	if (OidIsValid(element))
	{
		describe(portrait, element, typmod);

		/* An oidvector has elements too, but is written differently. */
		appendStringInfoString(portrait->description,
							   get_array_type(element) == base ? "[]" : " vector");
	}
	else if (kind == TYPTYPE_RANGE || kind == TYPTYPE_MULTIRANGE)
	{
		bool is_range = kind == TYPTYPE_RANGE;

		appendStringInfoString(portrait->description, is_range ? "range of " : "multi");
		describe(portrait, is_range ? get_range_subtype(base) : get_multirange_range(base), -1);
	}
	else if (kind == TYPTYPE_COMPOSITE)
		describe_fields(portrait, base);
	else if (kind == TYPTYPE_ENUM)
		appendStringInfoString(portrait->description, "enum");
	else
		describe_base_type(portrait->description, base, typmod);
	appendStringInfoChar(portrait->signature, ')');
}

static void
find_functions(Format *format)
{
	Oid output;
	Oid input;
	bool is_varlena;

	getTypeOutputInfo(format->type, &output, &is_varlena);
	getTypeInputInfo(format->type, &input, &format->input_parameter);
	fmgr_info(output, &format->output);
	fmgr_info(input, &format->input);
}

Format *
format_of(Oid type, int32 typmod)
{
	Format *format = palloc(sizeof(Format));
	Portrait portrait = {makeStringInfo(), makeStringInfo()};
	Oid base = getBaseType(type);

	describe(&portrait, type, typmod);
	*format = (Format){.kind = kind_of(base),
					   .type = base,
					   .domain = base != type ? type : InvalidOid,
					   .description = portrait.description->data,
					   .signature = portrait.signature->data};
	get_typlenbyval(base, &format->length, &format->is_by_value);
	find_functions(format);
	return format;
}

void
format_check_domain(Format *format, NullableDatum value)
{
	if (OidIsValid(format->domain))
		domain_check(value.value, value.isnull, format->domain, &format->domain_state,
					 GetMemoryChunkContext(format));
}
