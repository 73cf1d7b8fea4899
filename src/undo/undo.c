/*
 * undo.c
 *		One run of an undo.
 *
 * The change set is marked as undone in the transaction that takes it back, so that happens once
 * however often the run is retried. sql/private/59_undo.sql has the rest.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "statement/target.h"
#include "store/store.h"
#include "undo/apply.h"
#include "undo/saved.h"
#include "undo/undo.h"

static ConflictPolicy
read_policy(const Row *task)
{
	const char *action = row_text(task, "on_conflict");

	return (ConflictPolicy){.action = strcmp(action, "skip") == 0        ? ON_CONFLICT_SKIP
									  : strcmp(action, "overwrite") == 0 ? ON_CONFLICT_OVERWRITE
																		 : ON_CONFLICT_FAIL,
							.backfill_id = row_int64(task, "original"),
							.run_id = row_int64(task, "original_run"),
							.is_alone = row_bool(task, "is_alone"),
							.broken_run = row_int64(task, "broken_run"),
							.later_run = row_int64(task, "later_run")};
}

/*
 * One asset may have copied the rows that the next deleted. Taking back the first alone would meet
 * no conflict, and leave them in neither table.
 */
static void
require_order(const Row *task, const ConflictPolicy *policy)
{
	if (row_bool(task, "is_early"))
		ereport(ERROR, errcode(ERRCODE_UNDO_CONFLICT),
				errmsg("cannot undo this part of run %lld: what the run did afterwards has not "
					   "been undone",
					   (long long) policy->run_id),
				errhint("backfill_undo(%lld, %lld) takes its parts in order.",
						(long long) policy->backfill_id, (long long) policy->run_id));
}

static RowCounts
take_back(const Row *task, int64 *overwritten)
{
	ConflictPolicy policy = read_policy(task);
	List *changes;
	RowCounts counts;

	require_order(task, &policy);

	/* Triggers find what they found when the rows were written. The sandbox restores these. */
	settings_apply(row_jsonb(task, "settings"), GUC_ACTION_LOCAL);

	/* Each query runs once, and its estimated cost says little. */
	set_config_option("jit", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	changes = saved_read(row_int64(task, "change_set_id"), RowExclusiveLock);
	counts = changes_take_back(changes, &policy, overwritten);
	changes_free(changes);
	return counts;
}

RowCounts
undo_execute(int64 run_id)
{
	RowCounts counts = {.known = true};
	const Row *task;

	/* Whatever the owner's default is: a check has to see the commits that a lock waited for. */
	set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SET, true, 0, false);
	PushActiveSnapshot(GetTransactionSnapshot());
	task = store_row("SELECT * FROM backfill_catalog.undo_task($1)", INT64_ARG(run_id));
	if (!row_bool(task, "is_undone"))
	{
		int64 overwritten;

		counts = take_back(task, &overwritten);
		store_rows("SELECT backfill_catalog.note_undone($1, $2, $3)",
				   INT64_ARG(row_int64(task, "change_set_id")), INT64_ARG(run_id),
				   INT64_ARG(overwritten));
	}
	PopActiveSnapshot();
	return counts;
}

/* The server's messages of these classes name objects. A procedural language's can say anything. */
static bool
names_no_values(const ErrorData *error)
{
	static const char *const classes[] = {"0A", "23", "25", "27", "40", "44",
										  "53", "54", "55", "57", "58", "BF"};

	if (error->domain != NULL && strcmp(error->domain, PG_TEXTDOMAIN("postgres")) != 0)
		return false;
	for (size_t i = 0; i < lengthof(classes); i++)
	{
		if (strncmp(unpack_sql_state(error->sqlerrcode), classes[i], 2) == 0)
			return true;
	}

	/* The class also has the errors of regclass and of dynamic SQL, which quote their input. */
	return error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		   (ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
				ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION &&
			error->context == NULL);
}

/*
 * Roles that only monitor can read an attempt's error, and backfill_wait puts it in the log. A
 * context quotes statements and their parameters, so only the outermost function's line is kept.
 */
void
undo_withhold_values(ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
	bool keeps_message = names_no_values(error);
	char *function = NULL;

	for (char *at = error->context; at != NULL && (at = strstr(at, "PL/pgSQL function ")); at++)
		function = at;
	error->context = function != NULL ? pnstrdup(function, strcspn(function, "\n")) : NULL;
	if (category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		category == ERRCODE_WITH_CHECK_OPTION_VIOLATION)
		error->detail = NULL;
	if (keeps_message)
		return;
	error->message = "a trigger or an expression raised an error while rows were being put back";
	error->detail = "Its text is withheld, since it may quote saved rows.";
	error->hint = "backfill_changes shows the rows, with which you can try the change by hand.";
}

List *
undo_targets(int64 original)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, store_rows("SELECT * FROM backfill_catalog.tables_to_undo($1, NULL) relid",
							  INT64_ARG(original)))
	{
		Oid root = table_root(row_oid(lfirst(cell), "relid"));
		const char *name = get_rel_name(root);

		if (name != NULL)
			names = lappend(names, quote_qualified_identifier(
									   get_namespace_name(get_rel_namespace(root)), name));
	}
	return names;
}
