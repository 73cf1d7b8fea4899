/*
 * exact_text.c
 *		Keys and values as text that is read back as the same value, in any session.
 *
 * Types' own input and output functions are used, under fixed settings, as pg_dump uses them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "split/exact_text.h"

/* TimeZone is left alone: in the ISO style, a time is written with its offset. */
static const char *const settings[][2] = {
	{"DateStyle", "ISO"},     {"IntervalStyle", "postgres"}, {"extra_float_digits", "3"},
	{"bytea_output", "hex"},  {"lc_monetary", "C"},          {"array_nulls", "on"},
	{"xmloption", "content"}, {"search_path", "pg_catalog"}};

Oid
split_column_type(const SplitColumn *column)
{
	return DatumGetObjectId(DirectFunctionCall1(regtypein, CStringGetDatum(column->type)));
}

int
exact_text_begin(void)
{
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(settings); i++)
		set_config_option(settings[i][0], settings[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	return level;
}

void
exact_text_end(int level)
{
	AtEOXact_GUC(true, level);
}

char *
exact_text_write(Datum value, Oid type)
{
	Oid function;
	bool is_varlena;

	getTypeOutputInfo(type, &function, &is_varlena);
	return OidOutputFunctionCall(function, value);
}

/*
 * A domain within an array or a row may call a function, which needs an active snapshot. The
 * catalog snapshot serves, and leaves the script free to begin with SET TRANSACTION.
 */
NullableDatum
exact_text_read(const char *text, Oid type)
{
	NullableDatum result = {.isnull = text == NULL};
	Oid function;
	Oid parameter;

	if (text == NULL)
		return result;
	getTypeInputInfo(type, &function, &parameter);
	PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot()
										   : GetCatalogSnapshot(TypeRelationId));
	result.value = OidInputFunctionCall(function, pstrdup(text), parameter, -1);
	PopActiveSnapshot();
	return result;
}
