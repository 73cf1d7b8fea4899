/*
 * apply.c
 *		Taking one change set back.
 *
 * Once conflicts.c has found and locked the rows, each table gets an ordinary DELETE, UPDATE and
 * INSERT, in that order so that unique keys are free when they are needed. The statements of all
 * tables share one queue of AFTER triggers, so foreign keys see only the end result.
 *
 * Some updates cannot be made by an UPDATE: that of a column which is always an identity, and those
 * of rows that trade unique values, since an index is checked row by row. Such a row is deleted and
 * inserted. Only the index can tell the second case, so the work is tried in a subtransaction.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_trigger.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "statement/execution.h"
#include "statement/obstacles.h"
#include "statement/target.h"
#include "subtransaction.h"
#include "undo/conflicts.h"
#include "undo/reversals.h"

typedef struct Trial
{
	const List *changes;
	const ConflictPolicy *policy;
	Bitmapset **not_settable; /* for each table */
	RowCounts counts;
	int64 overwritten;
} Trial;

static void
write_rows(const Reversals *reversals, const char *sql, int64 expected)
{
	SPIPlanPtr plan = SPI_prepare(sql, 0, NULL);
	int result = plan == NULL ? SPI_result
							  : SPI_execute_snapshot(plan, NULL, NULL, InvalidSnapshot,
													 InvalidSnapshot, false, false, 0);

	if (result < 0)
		elog(ERROR, "could not write the rows to undo: %s", SPI_result_code_string(result));
	if ((int64) SPI_processed != expected)
		ereport(ERROR, errcode(ERRCODE_UNDO_CONFLICT),
				errmsg("cannot undo the rows of table %s: only %lld of %lld were written",
					   reversals->table, (long long) SPI_processed, (long long) expected),
				errdetail("A trigger or another transaction kept the rest from it."),
				errhint("Call backfill_undo again once that is out of the way."));
}

static char *
at_its_place(const Reversals *reversals)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "t.ctid" EQUALS "r.place AND t.tableoid" EQUALS "r.relid");
	if (reversals->partition_column != InvalidAttrNumber)
		reversals_add_bounds(&sql, reversals, reversals->partition_column);
	return sql.data;
}

static void
delete_rows(const Reversals *reversals)
{
	if (reversals->removes > 0)
		write_rows(reversals,
				   psprintf("DELETE FROM %s%s t USING %s r WHERE r.removes AND %s", reversals->only,
							reversals->table, reversals->name, at_its_place(reversals)),
				   reversals->removes);
}

/* Only columns that differ are set, since privileges and triggers go by the columns named. */
static void
update_rows(const Reversals *reversals)
{
	const char *separator = "";
	StringInfoData sql;

	if (reversals->updates == 0)
		return;
	initStringInfo(&sql);
	appendStringInfo(&sql, "UPDATE %s%s t SET ", reversals->only, reversals->table);
	for (int column = -1; (column = bms_next_member(reversals->updated_columns, column)) >= 0;)
	{
		const char *name = reversals_column(reversals, (AttrNumber) column);

		appendStringInfo(&sql, "%s%s = (r.former).%s", separator, name, name);
		separator = ", ";
	}
	appendStringInfo(&sql, " FROM %s r WHERE r.updates AND %s", reversals->name,
					 at_its_place(reversals));
	write_rows(reversals, sql.data, reversals->updates);
}

static void
insert_some(const Reversals *reversals, const char *filter, int64 count, bool with_added)
{
	const char *names = reversals_columns(reversals, "", with_added);

	if (count > 0)
		write_rows(reversals,
				   psprintf("INSERT INTO %s %s OVERRIDING SYSTEM VALUE"
							" SELECT %s FROM %s r WHERE r.adds AND %s",
							reversals->table, names[0] != '\0' ? psprintf("(%s)", names) : "",
							reversals_columns(reversals, "(r.former).", with_added),
							reversals->name, filter),
				   count);
}

/* Columns that were added since get their defaults, except in a row that has just been deleted. */
static void
insert_rows(const Reversals *reversals)
{
	insert_some(reversals, "r.removes", reversals->replaces, true);
	insert_some(reversals, "NOT r.removes", reversals->adds - reversals->replaces, false);
}

static void
write_tables(const List *tables, const ConflictPolicy *policy)
{
	Execution group = {0};

	execution_begin_group(&group);
	for (int i = list_length(tables) - 1; i >= 0; i--)
		delete_rows(list_nth(tables, i));
	for (int i = list_length(tables) - 1; i >= 0; i--)
		update_rows(list_nth(tables, i));
	for (int i = list_length(tables) - 1; i >= 0; i--)
		insert_rows(list_nth(tables, i));
	conflicts_refuse_cascades(tables, policy);
	execution_end_group(&group);
}

static void
refuse_rules(const Reversals *reversals)
{
	const char *rule = obstacle_rule(reversals->changes->relid,
									 (reversals->removes > 0 ? TRIGGER_TYPE_DELETE : 0) |
										 (reversals->updates > 0 ? TRIGGER_TYPE_UPDATE : 0) |
										 (reversals->adds > 0 ? TRIGGER_TYPE_INSERT : 0));

	if (rule != NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot undo the rows of table %s while its rule \"%s\" is enabled",
					   reversals->table, rule),
				errdetail("What rules wrote in the run is saved, and is undone without them."),
				errhint("Use ALTER TABLE %s DISABLE RULE %s until the undo has finished.",
						reversals->table, quote_identifier(rule)));
}

static void
try_once(void *arg)
{
	Trial *trial = arg;
	List *tables = NIL;
	ListCell *cell;

	SPI_connect();
	for (int i = 0; i < list_length(trial->changes); i++)
		tables =
			lappend(tables, reversals_load(list_nth(trial->changes, i), trial->not_settable[i], i));
	conflicts_resolve(tables, trial->policy);
	foreach (cell, tables)
		refuse_rules(lfirst(cell));
	write_tables(tables, trial->policy);
	foreach (cell, tables)
	{
		Reversals *reversals = lfirst(cell);

		trial->counts.inserted += reversals->adds - reversals->replaces;
		trial->counts.updated += reversals->updates + reversals->replaces;
		trial->counts.deleted += reversals->removes - reversals->replaces;
		trial->counts.unchanged += reversals->unchanged;
		trial->overwritten += reversals->overwritten;
		reversals_free(reversals);
	}
	SPI_finish();
}

static Bitmapset *
identity_columns(TupleDesc type)
{
	Bitmapset *columns = NULL;

	for (int i = 0; i < type->natts; i++)
	{
		if (TupleDescAttr(type, i)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS)
			columns = bms_add_member(columns, i + 1);
	}
	return columns;
}

/* The index that an error says has two equal entries, or InvalidOid. */
static Oid
violated_index(const ErrorData *error)
{
	if ((error->sqlerrcode != ERRCODE_UNIQUE_VIOLATION &&
		 error->sqlerrcode != ERRCODE_EXCLUSION_VIOLATION) ||
		error->schema_name == NULL || error->constraint_name == NULL)
		return InvalidOid;
	return get_relname_relid(error->constraint_name, get_namespace_oid(error->schema_name, true));
}

/* Have the next try delete and insert the rows that move in that index. False if this one did. */
static bool
avoid_violation(Trial *trial, const ErrorData *error)
{
	Oid index = violated_index(error);
	Oid indexed = OidIsValid(index) ? IndexGetRelation(index, true) : InvalidOid;
	bool is_new = false;

	for (int i = 0; OidIsValid(indexed) && i < list_length(trial->changes); i++)
	{
		const TableChanges *changes = list_nth(trial->changes, i);
		Bitmapset *columns;

		if (!tables_share_rows(indexed, changes->relid))
			continue;
		columns = columns_of_index(index, changes->relid);
		is_new |= !bms_is_subset(columns, trial->not_settable[i]);
		trial->not_settable[i] = bms_join(trial->not_settable[i], columns);
	}
	return is_new;
}

/*
 * A table with no rows to undo is refused too. Otherwise success or failure would tell the owner
 * whether a run had changed a row that a policy hides.
 */
static void
refuse_row_security(const List *changes)
{
	ListCell *cell;

	foreach (cell, changes)
	{
		Oid relid = ((TableChanges *) lfirst(cell))->relid;

		if (obstacle_row_security(relid))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("cannot undo the rows of table %s: row-level security applies to the "
						   "backfill's owner",
						   get_rel_name(relid)),
					errdetail("A row that a policy hides cannot be told from one that is gone."),
					errhint("The owner needs BYPASSRLS until the undo has finished."));
	}
}

RowCounts
changes_take_back(const List *changes, const ConflictPolicy *policy, int64 *overwritten)
{
	Trial trial = {changes, policy, palloc(list_length(changes) * sizeof(Bitmapset *)),
				   .counts.known = true};
	ErrorData *error;

	refuse_row_security(changes);
	for (int i = 0; i < list_length(changes); i++)
		trial.not_settable[i] = identity_columns(((TableChanges *) list_nth(changes, i))->type);
	while ((error = subtransaction_try(try_once, &trial, SUBTRANSACTION_KEEP)) != NULL)
	{
		if (!avoid_violation(&trial, error))
			ReThrowError(error);
	}
	*overwritten = trial.overwritten;
	return trial.counts;
}
