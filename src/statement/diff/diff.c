/*
 * diff.c
 *		Comparing a stored source with the target's rows in one pass, so that the steps which write
 *		are given only the rows that differ.
 *
 * Nothing here writes a row. That is left to ordinary statements, so that constraints, triggers and
 * privileges stay the server's business.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "statement/diff/diff.h"
#include "statement/diff/spill.h"

struct Diff
{
	Execution *execution;
	const Shape *shape;
	SourceRows *source;
	Findings findings;

	/* One of these is begun at the first old row, so that an empty target costs nothing. */
	Pairing *pairing;
	Spill *spill;
	int64 new_rows_added;

	/* For a scan that can give way to a join. */
	bool is_too_wide;
	int64 unremovable_rows;

	Bindings addresses; /* once the removed rows are locked */
};

/* The statement's snapshot would still show a row that the source has changed or deleted. */
static bool
source_has_written(Oid target)
{
	const List *written = snapshot_written_tables();
	const List *parts = written != NIL ? find_all_inheritors(target, NoLock, NULL) : NIL;
	ListCell *cell;

	foreach (cell, written)
	{
		if (list_member_oid(parts, lfirst_oid(cell)) || tables_share_rows(lfirst_oid(cell), target))
			return true;
	}
	return false;
}

bool
diff_applies(const Shape *shape, const SourceRows *source)
{
	return shape->may_skip && source->count > 0 && !source_has_written(shape->target->relid);
}

Diff *
diff_begin(Execution *execution, const Shape *shape, SourceRows *source)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill diff", ALLOCSET_DEFAULT_SIZES);
	Diff *diff = MemoryContextAlloc(context, sizeof(Diff));

	Assert(shape->may_skip && execution->in_group);
	*diff = (Diff){
		.execution = execution,
		.shape = shape,
		.source = source,
		.findings = {.context = context, .layout = &shape->diff, .new_type = shape->layout.stored}};
	return diff;
}

static void
add_new_row(TupleTableSlot *row, void *arg)
{
	Diff *diff = arg;
	uint64 hash = comparison_hash_new(diff->findings.comparison, row);

	if (diff->pairing != NULL)
		pairing_add_new(diff->pairing, hash, diff->new_rows_added++, row);
	else
		spill_add_new(diff->spill, hash, diff->new_rows_added++, row);
}

/* A tuplestore that is in memory hands out its own tuples, and nothing is added to it any more. */
static void
add_new_rows(Diff *diff, TupleDesc old_type)
{
	Findings *findings = &diff->findings;
	const SourceRows *source = diff->source;

	findings->comparison = comparison_create(findings->layout);
	findings->old_type = CreateTupleDescCopy(old_type);
	if (tuplestore_in_memory(source->store) && spill_is_needless(pairing_overhead(source->count)))
		diff->pairing = pairing_begin(findings, source->count, false);
	else
		diff->spill = spill_begin(findings);
	source_rows_visit(source->store, findings->new_type, add_new_row, diff);
}

static void
add_old_row(TupleTableSlot *row, void *arg)
{
	Diff *diff = arg;
	MemoryContext previous = MemoryContextSwitchTo(diff->findings.context);

	if (diff->findings.comparison == NULL)
		add_new_rows(diff, row->tts_tupleDescriptor);
	slot_getallattrs(row);
	if (diff->spill != NULL)
		spill_add_old(diff->spill, comparison_hash_old(diff->findings.comparison, row), row);
	else if (!pairing_add_old_in_order(diff->pairing, row))
		pairing_add_old(diff->pairing, comparison_hash_old(diff->findings.comparison, row), row);
	MemoryContextSwitchTo(previous);
}

Step
diff_step(Diff *diff, const SqlText *sql)
{
	return (Step){.kind = STEP_COMPARE,
				  .sql = sql,
				  .has_no_effect = true,
				  .is_serial = true,
				  .on_row = add_old_row,
				  .arg = diff};
}

/* The planner cannot tell how many rows a scan will find: it takes "id = id" to be seldom true. */
static void
add_scanned_row(TupleTableSlot *row, void *arg)
{
	Diff *diff = arg;

	add_old_row(row, diff);
	if (!old_row_is_removable(diff->findings.layout, row))
		diff->is_too_wide = ++diff->unremovable_rows > SCANNED_ROWS(diff->source->count);
}

ScanOutcome
diff_scan(Diff *diff, const SqlText *sql)
{
	Step step = diff_step(diff, sql);

	step.on_row = add_scanned_row;
	step.is_too_wide = &diff->is_too_wide;
	execute_step(diff->execution, step);
	if (!diff->is_too_wide)
		return SCAN_DONE;
	if (diff->findings.comparison == NULL)
		return SCAN_NOT_BEGUN;
	(void) diff_finish(diff);
	return SCAN_ABANDONED;
}

int64
diff_finish(Diff *diff)
{
	MemoryContext previous = MemoryContextSwitchTo(diff->findings.context);

	if (diff->pairing != NULL)
		pairing_finish(diff->pairing);
	else if (diff->spill != NULL)
		spill_finish(diff->spill);
	MemoryContextSwitchTo(previous);
	return diff->findings.unchanged;
}

bool
diff_lock_removed(Diff *diff, LockTupleMode mode)
{
	const char *name = diff->shape->layout.name;
	RowLayout layout = {.name = name};
	EphemeralNamedRelation rows;

	/* Validation must see the statement's own conditions. */
	if (diff->execution->analyzed != NULL || diff->execution->must_start_over)
		return false;
	layout.stored = addresses_row_type(name);
	source_rows_declare(&diff->addresses, &layout);
	rows = diff->addresses.rows;
	if (!addresses_lock(&diff->findings.removed, mode, rows->reldata, layout.stored))
		return false;
	rows->md.enrtuples = (double) tuplestore_tuple_count(rows->reldata);
	return true;
}

void
diff_remove(Diff *diff, const SqlText *sql)
{
	Execution *execution = diff->execution;
	Bindings with_source = execution->bindings;

	diff->addresses.params = with_source.params;
	execution->bindings = diff->addresses;
	execute_step(
		execution,
		(Step){.kind = STEP_REMOVE, .sql = sql, .joins_source = true, .probing = PROBE_BY_ADDRESS});
	execution->bindings = with_source;
}

void
sql_add_address_condition(SqlText *sql, const Shape *shape)
{
	const char *target = shape->target->name;
	const char *name = shape->layout.name;

	sql_add(sql, "%s.ctid OPERATOR(pg_catalog.=) %s.%s_row", target, name, name);
	sql_add(sql, " AND %s.tableoid OPERATOR(pg_catalog.=) %s.%s_table", target, name, name);
}

/* They keep the source's order, which is often that of an index. */
static Tuplestorestate *
needed_rows(Diff *diff)
{
	Tuplestorestate *all = diff->source->store;
	Tuplestorestate *needed = tuplestore_begin_heap(false, false, work_mem);
	TupleTableSlot *row = MakeSingleTupleTableSlot(diff->findings.new_type, &TTSOpsMinimalTuple);
	int64 current = -1;
	int64 number;

	source_rows_rewind(all);
	while (numbers_next(&diff->findings.needed, &number))
	{
		CHECK_FOR_INTERRUPTS();
		if (number > current && !(tuplestore_skiptuples(all, number - current - 1, true) &&
								  tuplestore_gettupleslot(all, true, false, row)))
			elog(ERROR, "the stored source has no row " INT64_FORMAT, number);
		current = number;
		tuplestore_puttupleslot(needed, row);
	}
	ExecDropSingleTupleTableSlot(row);
	return needed;
}

void
diff_skip_unchanged(Diff *diff)
{
	if (diff->findings.unchanged == 0)
		return;
	source_rows_replace(diff->execution, diff->source, needed_rows(diff));
	if (!diff->shape->target->temporary)
		diff->execution->counts.unchanged += diff->findings.unchanged;
}

void
diff_end(Diff *diff)
{
	numbers_end(&diff->findings.needed);
	numbers_end(&diff->findings.removed.rows);
	if (diff->addresses.rows != NULL)
		tuplestore_end(diff->addresses.rows->reldata);
	MemoryContextDelete(diff->findings.context);
}
