/*
 * format.c
 *		Choosing how the values of a type are saved.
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

#include "undo/format.h"

static FormatKind
kind_of_base_type(const TypeCacheEntry *type)
{
	switch (type->type_id)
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
		case XMLOID:
			return FORMAT_CHARACTERS;
		case TSQUERYOID:
			return FORMAT_BINARY; /* its text loses how the operators are grouped */
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGNAMESPACEOID:
		case REGOPEROID:
		case REGOPERATOROID:
		case REGPROCOID:
		case REGPROCEDUREOID:
		case REGROLEOID:
		case REGTYPEOID:
			return FORMAT_OBJECT;
		default:
			break;
	}

	/* Some types have elements without being their array type, such as oidvector and name. */
	return OidIsValid(type->typelem) && get_array_type(type->typelem) == type->type_id
			   ? FORMAT_ARRAY
			   : FORMAT_TEXT;
}

static FormatKind
kind_of(const TypeCacheEntry *type)
{
	switch (type->typtype)
	{
		case TYPTYPE_ENUM:
			return FORMAT_OBJECT;
		case TYPTYPE_COMPOSITE:
			return FORMAT_COMPOSITE;
		case TYPTYPE_RANGE:
			return FORMAT_RANGE;
		case TYPTYPE_MULTIRANGE:
			return FORMAT_MULTIRANGE;
		default:
			return kind_of_base_type(type);
	}
}

static void
find_functions(Format *format)
{
	Oid type = format->type->type_id;
	Oid output;
	Oid input;
	bool is_varlena;

	/* A name alone does not tell overloaded functions or operators apart. */
	if (type == REGPROCOID)
		type = REGPROCEDUREOID;
	else if (type == REGOPEROID)
		type = REGOPERATOROID;

	if (format->kind == FORMAT_BINARY)
	{
		getTypeBinaryOutputInfo(type, &output, &is_varlena);
		getTypeBinaryInputInfo(type, &input, &format->input_parameter);
	}
	else
	{
		getTypeOutputInfo(type, &output, &is_varlena);
		getTypeInputInfo(type, &input, &format->input_parameter);
	}
	fmgr_info(output, &format->output);
	fmgr_info(input, &format->input);
}

/* Fields are described with their names, or one that took the place of another would pass for it.
 */
static void
find_fields(Format *format)
{
	StringInfo description = makeStringInfo();

	format->row_type = lookup_rowtype_tupdesc_copy(format->type->type_id, -1);
	format->fields = palloc0(format->row_type->natts * sizeof(Format *));
	for (int i = 0; i < format->row_type->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(format->row_type, i);

		if (field->attisdropped)
			continue;
		format->fields[i] = format_of(field->atttypid, field->atttypmod);
		appendStringInfo(description, "%s%s %s", description->len > 0 ? ", " : "",
						 NameStr(field->attname), format->fields[i]->description);
	}
	format->description = psprintf("(%s)", description->data);
}

static void
find_element(Format *format, Oid type, int32 typmod, const char *prefix, const char *suffix)
{
	format->element = format_of(type, typmod);
	format->description = psprintf("%s%s%s", prefix, format->element->description, suffix);
}

/*
 * Its name in pg_type, and its modifier. format_type would depend on settings, and on the schema
 * that an extension is in. It would also call that extension's code, perhaps as a superuser.
 */
static const char *
describe_base_type(Oid type, int32 typmod)
{
	HeapTuple row = SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type));
	Form_pg_type form;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for type %u", type);
	form = (Form_pg_type) GETSTRUCT(row);
	if (typmod < 0)
		return NameStr(form->typname);
	if (form->typnamespace != PG_CATALOG_NAMESPACE || !OidIsValid(form->typmodout))
		return psprintf("%s(%d)", NameStr(form->typname), typmod);
	return psprintf("%s%s", NameStr(form->typname),
					DatumGetCString(OidFunctionCall1(form->typmodout, Int32GetDatum(typmod))));
}

/* The names of domains, enums, ranges and composite types are left out, so they may be changed. */
Format *
format_of(Oid type, int32 typmod)
{
	Format *format = palloc0(sizeof(Format));
	Oid base = getBaseTypeAndTypmod(type, &typmod);

	check_stack_depth();
	format->domain = base != type ? type : InvalidOid;
	format->type = lookup_type_cache(base, TYPECACHE_RANGE_INFO | TYPECACHE_MULTIRANGE_INFO);
	format->kind = kind_of(format->type);
	if (format->kind == FORMAT_ARRAY)
		find_element(format, format->type->typelem, typmod, "", "[]");
	else if (format->kind == FORMAT_RANGE)
		find_element(format, format->type->rngelemtype->type_id, -1, "range of ", "");
	else if (format->kind == FORMAT_MULTIRANGE)
		find_element(format, format->type->rngtype->type_id, -1, "multi", "");
	else if (format->kind == FORMAT_COMPOSITE)
		find_fields(format);
	else
	{
		find_functions(format);
		format->description =
			format->type->typtype == TYPTYPE_ENUM ? "enum" : describe_base_type(base, typmod);
	}
	return format;
}

void
format_check_domain(Format *format, NullableDatum value)
{
	if (OidIsValid(format->domain))
		domain_check(value.value, value.isnull, format->domain, &format->domain_state,
					 GetMemoryChunkContext(format));
}
