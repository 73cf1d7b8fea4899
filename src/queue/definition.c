/*
 * definition.c
 *		What a worker knows of its backfill, as of one version.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "queue/definition.h"
#include "store/store.h"

static Asset *
read_asset(const Row *row, const Definition *definition, bool skip_unchanged)
{
	Asset *asset = palloc(sizeof(Asset));

	*asset = (Asset){
		.name = row_text(row, "asset"),
		.source = {row_text(row, "statement"), row_texts(row, "checks"), definition->params,
				   skip_unchanged},
		.wait_for = row_text(row, "wait_for"),
		.settings = row_jsonb(row, "settings"),
		.dataset_id = row_int64(row, "dataset_id"),
		.excluded = row_bool(row, "excluded"),
		.is_awaited = row_bool(row, "is_awaited"),
	};
	return asset;
}

static Definition *
read_backfill(const Row *row)
{
	Definition *definition = palloc(sizeof(Definition));

	*definition = (Definition){
		.context = CurrentMemoryContext,
		.backfill_id = row_int64(row, "backfill_id"),
		.version = row_int32(row, "version"),
		.owner = row_oid(row, "owner"),
		.pipeline = row_text(row, "pipeline"),
		.may_start = row_bool(row, "may_start"),
		.is_simple = row_bool(row, "is_simple"),
		.newest_first = row_bool(row, "newest_first"),
		.width = row_int32(row, "width"),
		.head_run_id = row_int64(row, "head_run_id"),
		.careful_until = row_int64(row, "careful_until"),
		.suspected_of_crash = row_bool(row, "suspected_of_crash"),
		.timeout = row_int64(row, "timeout"),
		.sleep = row_int64(row, "sleep"),
		.max_replica_lag = row_int64(row, "max_replica_lag"),
		.hold_while = row_text(row, "hold_while"),
		.params = row_jsonb(row, "params"),
		.settings = row_jsonb(row, "settings"),
	};
	return definition;
}

Definition *
definition_load(int64 backfill_id)
{
	List *backfills = store_rows("SELECT * FROM backfill_catalog.definition WHERE backfill_id = $1",
								 INT64_ARG(backfill_id));
	List *assets = store_rows(
		"SELECT * FROM backfill_catalog.definition_asset WHERE backfill_id = $1 ORDER BY position",
		INT64_ARG(backfill_id));
	MemoryContext caller;
	Definition *definition;
	ListCell *cell;

	if (backfills == NIL)
		return NULL;

	caller = MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "backfill definition", ALLOCSET_DEFAULT_SIZES));
	definition = read_backfill(linitial(backfills));
	foreach (cell, assets)
		definition->assets = lappend(
			definition->assets,
			read_asset(lfirst(cell), definition, row_bool(linitial(backfills), "skip_unchanged")));
	MemoryContextSwitchTo(caller);
	return definition;
}

void
definition_free(Definition *definition)
{
	ListCell *cell;

	foreach (cell, definition->assets)
	{
		const Asset *asset = lfirst(cell);

		if (asset->script != NULL)
			script_free(asset->script);
	}
	MemoryContextDelete(definition->context);
}

Asset *
definition_asset(const Definition *definition, const char *name)
{
	ListCell *cell;

	foreach (cell, definition->assets)
	{
		Asset *asset = lfirst(cell);

		if (strcmp(asset->name, name) == 0)
			return asset;
	}
	elog(ERROR, "backfill %lld has no asset \"%s\"", (long long) definition->backfill_id, name);
	return NULL;
}
