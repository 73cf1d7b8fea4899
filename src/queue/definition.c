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
				   skip_unchanged, definition->splitting},
		.wait_for = row_text(row, "wait_for"),
		.settings = row_jsonb(row, "settings"),
		.dataset_id = row_int64(row, "dataset_id"),
		.excluded = row_bool(row, "excluded"),
		.depends_on = row_texts(row, "depends_on"),
		.waits_for_uris = row_texts(row, "depends_on_uri") != NIL,
		.depends_on_past = row_bool(row, "depends_on_past"),
		.is_unordered = texts_contain(row_texts(row, "allow"), "unordered"),
		.reads_back = row_interval(row, "reads_back"),
		.reads_ahead = row_interval(row, "reads_ahead"),
	};
	return asset;
}

/*
 * Positions follow depends_on alone. But an asset may also wait for one of its own pipeline by way
 * of URIs, and then that one must not wait for it. "waiters" are the names of all that wait for it.
 */
static List *
move_behind(List *assets, const Asset *awaited, const List *waiters)
{
	List *result = NIL;
	List *moved = NIL;
	bool is_passed = false;
	ListCell *cell;

	foreach (cell, assets)
	{
		Asset *asset = lfirst(cell);

		if (!is_passed && texts_contain(waiters, asset->name))
			moved = lappend(moved, asset);
		else
			result = lappend(result, asset);
		if (asset == awaited)
			result = list_concat(result, moved);
		is_passed |= asset == awaited;
	}
	return result;
}

static char *
stored_reach(Jsonb *reaches, const char *asset)
{
	const JsonbValue *text =
		reaches ? getKeyJsonValueFromContainer(&reaches->root, asset, (int) strlen(asset), NULL)
				: NULL;

	if (text == NULL || text->type != jbvString)
		return NULL;
	return pnstrdup(text->val.string.val, text->val.string.len);
}

static void
read_assets(Definition *definition, const Row *backfill, const List *rows)
{
	bool skip_unchanged = row_bool(backfill, "skip_unchanged");
	Jsonb *reaches = row_jsonb(backfill, "reach");
	List *by_position = NIL;
	ListCell *row;
	ListCell *cell;

	foreach (row, rows)
	{
		Asset *asset = read_asset(lfirst(row), definition, skip_unchanged);

		asset->is_awaited = row_bool(lfirst(row), "is_awaited");
		asset->reach_text = stored_reach(reaches, asset->name);
		by_position = lappend(by_position, asset);
	}
	definition->assets = by_position;
	forboth (row, rows, cell, by_position)
	{
		List *waiters = row_texts(lfirst(row), "waiters");

		if (waiters != NIL)
			definition->assets = move_behind(definition->assets, lfirst(cell), waiters);
	}
}

/* It has no reach, and takes no turns: it starts when no other run is left to start. */
static Asset *
read_closing(const Row *row, Jsonb *params)
{
	Asset *asset = palloc(sizeof(Asset));

	*asset = (Asset){.name = row_text(row, "closing"),
					 .source = {row_text(row, "closing_sql"), NIL, params, true,
								row_jsonb(row, "closing_splitting")},
					 .settings = row_jsonb(row, "closing_settings")};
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
		.has_many_runs = row_bool(row, "has_many_runs"),
		.newest_first = row_bool(row, "newest_first"),
		.depends_on_past = row_bool(row, "depends_on_past"),
		.width = row_int32(row, "width"),
		.head_run_id = row_int64(row, "head_run_id"),
		.careful_until = row_int64(row, "careful_until"),
		.suspected_of_crash = row_bool(row, "suspected_of_crash"),
		.keeps_undo = row_bool(row, "keeps_undo"),
		.undoes = row_int64(row, "undoes"),
		.is_gentle = row_bool(row, "gentle"),
		.timeout = row_int64(row, "timeout"),
		.sleep = row_int64(row, "sleep"),
		.max_replica_lag = row_int64(row, "max_replica_lag"),
		.hold_while = row_text(row, "hold_while"),
		.params = row_jsonb(row, "params"),
		.settings = row_jsonb(row, "settings"),
		.splitting = row_jsonb(row, "splitting"),
		.is_by_key = row_bool(row, "is_by_key"),
		.batch_size = row_int32(row, "batch_size"),
		.batch_time = row_int64(row, "batch_time"),
		.only_run_id = row_int64(row, "failure_run"),
	};
	if (!row_is_null(row, "closing"))
		definition->closing = read_closing(row, definition->params);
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

	if (backfills == NIL)
		return NULL;

	caller = MemoryContextSwitchTo(
		AllocSetContextCreate(TopMemoryContext, "backfill definition", ALLOCSET_DEFAULT_SIZES));
	definition = read_backfill(linitial(backfills));
	read_assets(definition, linitial(backfills), assets);
	MemoryContextSwitchTo(caller);
	return definition;
}

Definition *
definition_draft(const Row *backfill, const List *assets)
{
	Definition *definition = palloc(sizeof(Definition));
	ListCell *cell;

	*definition = (Definition){
		.context = CurrentMemoryContext,
		.backfill_id = row_int64(backfill, "backfill_id"),
		.owner = row_oid(backfill, "owner"),
		.pipeline = row_text(backfill, "pipeline"),
		.newest_first = row_bool(backfill, "newest_first"),
		.depends_on_past = row_bool(backfill, "depends_on_past"),
		.params = row_jsonb(backfill, "params"),
		.splitting = row_jsonb(backfill, "splitting"),
	};
	foreach (cell, assets)
		definition->assets =
			lappend(definition->assets,
					read_asset(lfirst(cell), definition, row_bool(backfill, "skip_unchanged")));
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
	if (definition->closing != NULL && definition->closing->script != NULL)
		script_free(definition->closing->script);
	MemoryContextDelete(definition->context);
}

Asset *
definition_find_asset(const Definition *definition, const char *name)
{
	ListCell *cell;

	foreach (cell, definition->assets)
	{
		Asset *asset = lfirst(cell);

		if (strcmp(asset->name, name) == 0)
			return asset;
	}
	return NULL;
}

Asset *
definition_asset(const Definition *definition, const char *name)
{
	Asset *asset = definition_find_asset(definition, name);

	if (asset == NULL)
		elog(ERROR, "backfill %lld has no asset \"%s\"", (long long) definition->backfill_id, name);
	return asset;
}
