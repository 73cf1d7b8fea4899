/*
 * reference.c
 *		backfill_catalog.reference: a table or a column, followed through renames and dumps.
 *
 * Its text is schema.table or schema.table.column, and is empty if that has been dropped.
 * Its binary form is that text too.
 *
 * pg_upgrade copies it as it is stored, and keeps tables' OIDs and columns' numbers.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "undo/reference.h"

#define COLUMN_SHIFT 32
#define RESTORED_BIT (UINT64CONST(1) << 48)

PG_FUNCTION_INFO_V1(backfill_reference_in);
PG_FUNCTION_INFO_V1(backfill_reference_out);
PG_FUNCTION_INFO_V1(backfill_reference_recv);
PG_FUNCTION_INFO_V1(backfill_reference_send);

Datum
reference_to_datum(Reference reference)
{
	return UInt64GetDatum(reference.table | (uint64) (uint16) reference.column << COLUMN_SHIFT |
						  (reference.is_restored ? RESTORED_BIT : 0));
}

Reference
reference_from_datum(Datum datum)
{
	uint64 bits = DatumGetUInt64(datum);

	return (Reference){(Oid) bits, (AttrNumber) (bits >> COLUMN_SHIFT), (bits & RESTORED_BIT) != 0};
}

Datum
backfill_reference_in(PG_FUNCTION_ARGS)
{
	const char *text = PG_GETARG_CSTRING(0);
	Reference reference = {.is_restored = true};
	List *names;

	if (!SplitIdentifierString(pstrdup(text), '.', &names) || list_length(names) == 1 ||
		list_length(names) > 3)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("\"%s\" is not the qualified name of a table or a column", text));
	if (names != NIL)
		reference.table =
			get_relname_relid(lsecond(names), get_namespace_oid(linitial(names), true));
	if (list_length(names) == 3)
	{
		reference.column = get_attnum(reference.table, lthird(names));
		if (reference.column <= 0)
			reference = (Reference){.is_restored = true};
	}
	return reference_to_datum(reference);
}

/* NULL if it is gone. */
static const char *
name_of(Reference reference)
{
	const char *table = get_rel_name(reference.table);
	const char *schema = get_namespace_name(get_rel_namespace(reference.table));
	const char *column;

	if (table == NULL || schema == NULL)
		return NULL;
	table = quote_qualified_identifier(schema, table);
	if (reference.column == 0)
		return table;

	/* A dropped column keeps its number, under a name that cannot be looked up. */
	column = get_attname(reference.table, reference.column, true);
	if (column == NULL || !SearchSysCacheExistsAttName(reference.table, column))
		return NULL;
	return psprintf("%s.%s", table, quote_identifier(column));
}

Datum
backfill_reference_out(PG_FUNCTION_ARGS)
{
	const char *name = name_of(reference_from_datum(PG_GETARG_DATUM(0)));

	PG_RETURN_CSTRING(pstrdup(name != NULL ? name : ""));
}

Datum
backfill_reference_recv(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall1(backfill_reference_in, cstring_recv(fcinfo));
}

Datum
backfill_reference_send(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall1(cstring_send, backfill_reference_out(fcinfo));
}
