/*
 * argument_limits.c
 *		Refuses arguments that are too large, before anything copies or reads them.
 *
 * A request is copied, converted to JSON and stored, which takes some twenty times its size in
 * memory. These limits keep that to a few hundred megabytes. They apply only to what a caller
 * passes, never to what is stored, and docs/reference.md lists them. The code that knows what an
 * argument means may allow less.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "api/argument_limits.h"
#include "markers/markers.h"
#include "store/store.h"

#define MEGABYTE ((size_t) 1024 * 1024)

typedef struct ArgumentLimit
{
	const char *name; /* NULL for any argument of the type */
	size_t bytes;
	Oid type;
	int entries; /* for an array */
} ArgumentLimit;

/* The first that fits applies. The last is for text, which includes SQL, and for bounds. */
static const ArgumentLimit limits[] = {
	{.type = JSONBOID, .bytes = 16 * MEGABYTE},
	{.type = TSTZMULTIRANGEOID, .bytes = 32 * MEGABYTE},
	{.type = TEXTARRAYOID, .name = "checks", .bytes = 16 * MEGABYTE, .entries = 100000},
	{.type = TEXTARRAYOID, .bytes = 16 * MEGABYTE, .entries = 10000},
	{.type = DATEARRAYOID, .bytes = 16 * MEGABYTE, .entries = 1000000},
	{.type = InvalidOid, .bytes = MAX_SQL_BYTES},
};

static const ArgumentLimit *
limit_for(const char *name, Oid type)
{
	const ArgumentLimit *limit = limits;

	while (OidIsValid(limit->type) &&
		   (limit->type != type || (limit->name != NULL && strcmp(limit->name, name) != 0)))
		limit++;
	return limit;
}

static int
count_entries(Datum list)
{
	AnyArrayType *array = DatumGetAnyArrayP(list);

	return ArrayGetNItems(AARR_NDIM(array), AARR_DIMS(array));
}

/*
 * 0.1.0 had no limits, so a stored request may exceed them. Repeating it with its idempotency key
 * must still return its id, so an oversized argument passes if the call may be such a repeat.
 */
static bool
may_be_repeat(FunctionCallInfo fcinfo, char **names, size_t bytes)
{
	for (int i = 0; i < PG_NARGS(); i++)
	{
		if (strcmp(names[i], "idempotency_key") == 0 && !PG_ARGISNULL(i) &&
			toast_raw_datum_size(PG_GETARG_DATUM(i)) <= MEGABYTE)
			return row_bool(store_row("SELECT backfill_catalog.may_be_repeat($1, $2, $3) AS answer",
									  OID_ARG(GetUserId()),
									  ((Argument){TEXTOID, PG_GETARG_DATUM(i), false}),
									  INT64_ARG((int64) bytes)),
							"answer");
	}
	return false;
}

void
check_argument_limits(FunctionCallInfo fcinfo, char **names, const Oid *types)
{
	for (int i = 0; i < PG_NARGS(); i++)
	{
		const ArgumentLimit *limit = limit_for(names[i], types[i]);
		size_t bytes;
		int entries;

		if (PG_ARGISNULL(i) || get_typlen(types[i]) != -1)
			continue;

		/* This neither fetches nor decompresses a value that comes from a table. */
		bytes = toast_raw_datum_size(PG_GETARG_DATUM(i)) - VARHDRSZ;
		if (bytes > limit->bytes && !may_be_repeat(fcinfo, names, bytes))
			ereport(
				ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s is too long: the limit is %zu MB", names[i], limit->bytes / MEGABYTE),
				errdetail("It has %zu bytes.", bytes),
				errhint("Put data in a table, and long logic in functions."));

		entries = limit->entries > 0 ? count_entries(PG_GETARG_DATUM(i)) : 0;
		if (entries > limit->entries && !may_be_repeat(fcinfo, names, bytes))
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("%s has too many entries: the limit is %d", names[i], limit->entries),
					errdetail("It has %d.", entries));
	}
}
