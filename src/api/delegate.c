/*
 * delegate.c
 *		From a call of backfill_x to backfill_catalog.do_x.
 *
 * A SECURITY DEFINER function would not do: it cannot tell who called it, nor under which
 * search_path. This notes both in a request, beside the arguments (sql/private/50_request.sql).
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "api/argument_limits.h"
#include "api/control.h"
#include "api/delegate.h"
#include "store/identity.h"
#include "store/store.h"
#include "store/version.h"

#define PREFIX "backfill_"

PG_FUNCTION_INFO_V1(backfill_delegate);

typedef struct Request
{
	TupleDesc description;
	Datum *values;
	bool *nulls;
} Request;

static Request
empty_request(void)
{
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("request"),
							   ObjectIdGetDatum(get_namespace_oid(CATALOG_SCHEMA, false)));
	TupleDesc description = lookup_rowtype_tupdesc_copy(type, -1);
	Request request = {description, palloc0(description->natts * sizeof(Datum)),
					   palloc(description->natts * sizeof(bool))};

	memset(request.nulls, true, description->natts * sizeof(bool));
	return request;
}

/* A backfill_bound is stored as text. */
static bool
is_stored_as(Oid type, Oid field_type)
{
	Oid function;

	return find_coercion_pathway(field_type, type, COERCION_ASSIGNMENT, &function) ==
		   COERCION_PATH_RELABELTYPE;
}

static void
set_field(Request *request, const char *name, Oid type, NullableDatum value)
{
	int number = SPI_fnumber(request->description, name);

	if (number <= 0 || !is_stored_as(type, SPI_gettypeid(request->description, number)))
		elog(ERROR, "a request has no field \"%s\" of type %s", name, format_type_be(type));
	request->values[number - 1] = value.value;
	request->nulls[number - 1] = value.isnull;
}

static Argument
make_request(FunctionCallInfo fcinfo, HeapTuple function)
{
	Request request = empty_request();
	Oid *types;
	char **names;
	char *modes;

	get_func_arg_info(function, &types, &names, &modes);
	check_argument_limits(fcinfo, names, types);
	for (int i = 0; i < PG_NARGS(); i++)
		set_field(&request, names[i], types[i], fcinfo->args[i]);
	set_field(&request, "caller", OIDOID, (NullableDatum){ObjectIdGetDatum(GetUserId()), false});
	set_field(&request, "settings", JSONBOID,
			  (NullableDatum){JsonbPGetDatum(settings_capture()), false});
	return (Argument){
		request.description->tdtypeid,
		HeapTupleGetDatum(heap_form_tuple(request.description, request.values, request.nulls)),
		false};
}

List *
delegate_call(FunctionCallInfo fcinfo, DestReceiver *receiver)
{
	HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	const char *name;
	Argument request;

	if (!HeapTupleIsValid(function))
		elog(ERROR, "cache lookup failed for function %u", fcinfo->flinfo->fn_oid);
	name = NameStr(((Form_pg_proc) GETSTRUCT(function))->proname);
	if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
		elog(ERROR, "function \"%s\" has been renamed", name);

	version_require_schema();
	request = make_request(fcinfo, function);
	return store_execute(psprintf("SELECT * FROM " CATALOG_SCHEMA ".%s($1) result",
								  quote_identifier(psprintf("do_%s", name + strlen(PREFIX)))),
						 &request, 1, receiver);
}

void
delegate_into(FunctionCallInfo fcinfo, Tuplestorestate *store, TupleDesc type)
{
	DestReceiver *receiver = CreateDestReceiver(DestTuplestore);

	SetTuplestoreDestReceiverParams(receiver, store, CurrentMemoryContext, false, type,
									"the function returns other columns");
	delegate_call(fcinfo, receiver);
}

Datum
delegate_scalar(FunctionCallInfo fcinfo)
{
	const Row *row = linitial(delegate_call(fcinfo, NULL));

	return SPI_getbinval(row->tuple, row->description, 1, &fcinfo->isnull);
}

/*
 * Of the functions that return one value, all but those that only add rows. They have no C function
 * of their own, since a session that still has 0.1.0's library would not find it, and so would not
 * get as far as the error that tells it to reconnect (sql/private/31_library.sql).
 */
static bool
is_control_function(Oid function)
{
	const char *name = get_func_name(function);

	return name != NULL && strcmp(name, PREFIX "create") != 0 &&
		   strcmp(name, PREFIX "publish") != 0;
}

Datum
backfill_delegate(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;

	if (!fcinfo->flinfo->fn_retset)
		return is_control_function(fcinfo->flinfo->fn_oid) ? control_call(fcinfo)
														   : delegate_scalar(fcinfo);

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	delegate_into(fcinfo, set->setResult, set->setDesc);
	return (Datum) 0;
}
