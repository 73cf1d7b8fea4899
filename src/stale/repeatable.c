/*
 * repeatable.c
 *		Whether an interval of an asset can be loaded again without doubling or spoiling rows.
 *
 * A script is repeatable if all of this is proved:
 *
 * - Every write is seen, and is to rows that belong to a stretch of time.
 * - Each row that it inserts replaces the one that the run before inserted: that is deleted
 *   first, or is found by a key and updated.
 * - No statement reads what it, a later statement or a later run has left.
 *
 * Rows are *wiped* by a DELETE or a REPLACE WHERE that is sure to take them all. The statements
 * after that one never see what an earlier run did to those rows, and may do anything to them.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "stale/hidden_writes.h"
#include "stale/implied.h"
#include "stale/later_runs.h"
#include "stale/repeatable.h"

#define NEVER INT_MAX

typedef struct Judge
{
	List *flows;
	Slice run;
	Slice next;
	Slice far;
	List *runs; /* of Slice *, to prove things for */
	int *wiped; /* for each statement, the first one by which all that it writes has been wiped */
} Judge;

static KnownRows
rows_written(Flow *flow, const RowWrite *write)
{
	return (KnownRows){flow, write->relid, write->values, write->facts};
}

static KnownRows
rows_scanned(Flow *flow, const TableScan *scan)
{
	return (KnownRows){flow, scan->relid, scan->columns, scan->facts};
}

/* The first statement, up to that of the rows, that is sure to delete them; or NEVER. */
static int
first_to_wipe(const Judge *judge, KnownRows rows)
{
	ListCell *cell;
	ListCell *each;

	foreach (cell, judge->flows)
	{
		foreach (each, ((Flow *) lfirst(cell))->removals)
		{
			const Removal *removal = lfirst(each);

			if (removal->is_exact &&
				rows_pass(&rows, removal->scan, removal->scan->facts, judge->runs))
				return foreach_current_index(cell);
		}
		if (lfirst(cell) == rows.flow)
			break;
	}
	return NEVER;
}

/* REPLACE WHERE itself checks that its rows pass its condition, which only has to stay the same. */
static bool
replaces_where(const Flow *flow)
{
	const Removal *removal =
		flow->statement->kind == STATEMENT_REPLACE_WHERE ? linitial(flow->removals) : NULL;
	ListCell *cell;

	if (removal == NULL)
		return false;
	foreach (cell, removal->scan->facts)
	{
		if (!value_is_steady(flow, ((Fact *) lfirst(cell))->clause))
			return false;
	}
	return true;
}

static int
when_wiped(const Judge *judge, Flow *flow, int index)
{
	int last = 0;
	ListCell *cell;

	foreach (cell, flow->writes)
	{
		const RowWrite *write = lfirst(cell);
		int first = first_to_wipe(judge, rows_written(flow, write));

		last = Max(last, first);
	}

	/* These are the old rows, which an UPDATE may move from elsewhere. */
	foreach (cell, flow->removals)
	{
		int first = first_to_wipe(judge, rows_scanned(flow, ((Removal *) lfirst(cell))->scan));

		last = Max(last, first);
	}
	if (flow->updated != NULL)
	{
		int first = first_to_wipe(judge, rows_scanned(flow, flow->updated));

		last = Max(last, first);
	}
	if (flow->deletes_matches && flow->writes == NIL)
		return NEVER;
	return replaces_where(flow) ? Min(last, index) : last;
}

/* May the statement's updates change one of these columns of the table? */
static bool
changes_any(const Flow *flow, Oid relid, const List *columns)
{
	ListCell *cell;

	foreach (cell, flow->writes)
	{
		const RowWrite *write = lfirst(cell);

		if (write->relid == relid ? list_intersection_int(write->changed, columns) != NIL
								  : write->changed != NIL)
			return true;
	}
	return false;
}

static bool
only_updates(const Flow *flow)
{
	ListCell *cell;

	foreach (cell, flow->removals)
	{
		if (((Removal *) lfirst(cell))->deletes)
			return false;
	}
	return flow->inserted == NULL && !flow->deletes_matches;
}

static bool
writes_table(const Flow *flow, const char *table)
{
	return flow->table != NULL && table != NULL && strcmp(flow->table, table) == 0;
}

static bool
script_inserts_into(const Judge *judge, const char *table)
{
	ListCell *cell;

	foreach (cell, judge->flows)
	{
		if (writes_table(lfirst(cell), table) && ((Flow *) lfirst(cell))->inserted != NULL)
			return true;
	}
	return false;
}

/* As in DELETE FROM t WHERE day < :date - 30, which spares the rows of all later runs. */
static bool
only_expires(const Judge *judge, const Flow *flow, const Access *access)
{
	ListCell *cell;

	foreach (cell, flow->writes == NIL ? access->dimensions : NIL)
	{
		RowLimit *limit = ((Dimension *) lfirst(cell))->limit;

		if (limit->rises && limit_range(limit, &judge->run).high != PG_INT64_MAX &&
			limit_range(limit, &judge->run).high < limit_range(limit, &judge->far).high)
			return true;
	}
	return false;
}

/* Are the old rows that it changes those of one stretch of time? */
static const char *
check_old_rows(const Judge *judge, Flow *flow, int index)
{
	ListCell *cell;

	foreach (cell, flow->accesses)
	{
		Access *access = lfirst(cell);

		if (access->kind < ACCESS_CHANGE || access->table == NULL)
			continue;
		if (access->kind == ACCESS_CLEAR)
			return psprintf("it %s table %s whatever its interval",
							flow->removals != NIL &&
									((Removal *) llast(flow->removals))->scan->facts != NIL
								? "deletes rows of"
								: "empties",
							access->table);
		if (!writes_table(flow, access->table))
		{
			if (!script_inserts_into(judge, access->table))
				return psprintf("a foreign key passes its changes on to table %s", access->table);
		}
		else if (accesses_meet(access, &judge->run, access, &judge->far) &&
				 !only_expires(judge, flow, access))
			return psprintf("its intervals cannot be told apart in table %s", access->table);
	}
	return NULL;
}

static const char *
check_keys(const Judge *judge, Flow *flow, const KnownRows *rows)
{
	bool nulls_match = flow->statement->kind == STATEMENT_REPLACE_USING;
	const OnConflictExpr *conflict = ((Query *) llast(flow->queries))->onConflict;
	ListCell *cell;

	if (flow->statement->kind == STATEMENT_MERGE || flow->statement->kind == STATEMENT_REPLACE_ON)
		return rows_pass(rows, flow->target, flow->match_facts, judge->runs)
				   ? NULL
				   : psprintf("ON may not find the rows that it has inserted into table %s, as "
							  "when a key is null",
							  flow->table);
	if (list_member_int(flow->keys, 0) || flow->keys == NIL ||
		(conflict != NULL && conflict->arbiterWhere != NULL))
		return psprintf("its key in table %s is not made of whole columns of every row",
						flow->table);
	foreach (cell, flow->keys)
	{
		Node *value = list_nth(rows->values, lfirst_int(cell) - 1);
		const char *column =
			quote_identifier(get_attname(flow->relid, (AttrNumber) lfirst_int(cell), false));

		if (value == NULL || !value_is_steady(flow, value))
			return psprintf("its key %s in table %s may have another value each time", column,
							flow->table);
		if (!nulls_match && !value_is_never_null(rows, value))
			return psprintf("its key %s in table %s may be null", column, flow->table);
	}
	return NULL;
}

/* Whatever a MERGE has inserted and does not match later, WHEN NOT MATCHED BY SOURCE may delete. */
static bool
deletes_unmatched(const Judge *judge, const Flow *flow, const KnownRows *rows)
{
	const Removal *removal = list_length(flow->removals) == 1 ? linitial(flow->removals) : NULL;

	return flow->statement->kind == STATEMENT_MERGE && removal != NULL && removal->deletes &&
		   rows_pass(rows, removal->scan, removal->scan->facts, judge->runs);
}

static const char *
check_insert(const Judge *judge, Flow *flow, const RowWrite *write)
{
	KnownRows rows = rows_written(flow, write);
	bool is_keyed = flow->matched != NULL;
	ListCell *cell;

	foreach (cell, is_keyed ? NIL : judge->flows)
	{
		if (writes_table(lfirst(cell), flow->table) && ((Flow *) lfirst(cell))->removals != NIL)
			return psprintf("it may insert rows into table %s that it does not delete first",
							flow->table);
	}
	if (!is_keyed)
		return psprintf("it appends to table %s", flow->table);

	/* That doubles nothing, but the interval would count as mended while its old rows stay. */
	if (flow->matched->kind == ACCESS_READ)
		return psprintf("it only adds missing rows to table %s, and would correct none",
						flow->table);
	if (flow->deletes_matches)
		return psprintf("it may delete the rows that it has inserted into table %s", flow->table);
	if (deletes_unmatched(judge, flow, &rows))
		return NULL;
	if (changes_any(flow, flow->relid, flow->keys))
		return psprintf("it changes the keys by which it finds rows of table %s", flow->table);
	return check_keys(judge, flow, &rows);
}

/* Does the value, made of the column and constants, stay as it is if it is computed once more? */
static bool
settles(Node *value, const Node *column)
{
	static const char *const functions =
		" abs btrim ceil floor lower ltrim round rtrim trunc upper ";
	const FuncExpr *call = (const FuncExpr *) (value = expression_bare(value));
	const CaseExpr *choice = (const CaseExpr *) value;
	List *args = NIL;
	int uses = 0;
	ListCell *cell;

	if (list_delete(list_concat_unique(NIL, pull_var_clause(value, 0)),
					unconstify(Node *, column)) != NIL)
		return false;
	if (IsA(value, FuncExpr) && call->funcid == F_NUMERIC_NUMERIC_INT4)
		return settles(linitial(call->args), column);
	if (IsA(value, FuncExpr) && call->funcid < FirstNormalObjectId &&
		strstr(functions, psprintf(" %s ", get_func_name(call->funcid))) != NULL)
		args = call->args;
	else if (IsA(value, CoalesceExpr))
		args = ((CoalesceExpr *) value)->args;
	else if (IsA(value, MinMaxExpr))
		args = ((MinMaxExpr *) value)->args;
	else if (IsA(value, NullIfExpr))
		args = ((NullIfExpr *) value)->args;
	else if (IsA(value, CaseExpr) && list_length(choice->args) == 1)
		args = list_make2(linitial_node(CaseWhen, choice->args)->result, choice->defresult);
	foreach (cell, args)
	{
		if (equal(expression_bare(lfirst(cell)), column))
			uses++;
		else if (contain_var_clause(lfirst(cell)))
			return false;
	}
	return uses == 1;
}

static const char *
check_update(Flow *flow, const RowWrite *write)
{
	ListCell *cell;

	foreach (cell, write->assignments)
	{
		const Assignment *assignment = lfirst(cell);
		List *read = list_intersection_int(columns_mentioned(assignment->mentions, write->target),
										   write->changed);
		int column = read != NIL ? linitial_int(read) : 0;

		if (read != NIL &&
			(list_length(read) > 1 || list_nth(write->values, column - 1) != assignment->value ||
			 !settles(assignment->value, list_nth(write->target->columns, column - 1))))
			return psprintf("it goes by the old value of column %s of table %s, which it also sets",
							quote_identifier(get_attname(write->relid, (AttrNumber) column, false)),
							flow->table);
	}
	return NULL;
}

/* With two clauses for the same rows, what the first has set may make the second apply. */
static bool
chooses_by_what_it_sets(const Flow *flow)
{
	int clauses[CLAUSE_BY_SOURCE + 1] = {0};
	ListCell *cell;

	foreach (cell, flow->statement->clauses)
		clauses[((MergeClause *) lfirst(cell))->kind] +=
			((MergeClause *) lfirst(cell))->command != CMD_NOTHING;
	foreach (cell, Max(clauses[CLAUSE_MATCHED], clauses[CLAUSE_BY_SOURCE]) > 1 ? flow->writes : NIL)
	{
		const TableScan *target = ((RowWrite *) lfirst(cell))->target;

		if (changes_any(flow, target->relid, columns_mentioned(flow->mentions, target)))
			return true;
	}
	return false;
}

static const char *
check_writes(const Judge *judge, Flow *flow, int index)
{
	const char *why = NULL;
	ListCell *cell;

	if (judge->wiped[index] <= index)
		return NULL;
	foreach (cell, flow->writes)
	{
		const RowWrite *write = lfirst(cell);

		why = write->inserts ? check_insert(judge, flow, write) : check_update(flow, write);
		if (why != NULL)
			return why;
	}
	if (chooses_by_what_it_sets(flow))
		return psprintf("its WHEN clauses go by columns of table %s that they also set",
						flow->table);
	return NULL;
}

/* "other" is the writer's run, or NULL for all those after "run". */
static bool
meets_writes(Access *read, const Slice *run, const Flow *writer, const Slice *other)
{
	ListCell *cell;

	foreach (cell, writer->accesses)
	{
		Access *write = lfirst(cell);

		if (write->kind != ACCESS_READ && writes_table(writer, write->table) &&
			(other != NULL ? accesses_meet(read, run, write, other)
						   : access_meets_later_runs(read, run, write)))
			return true;
	}
	return false;
}

/* "scan" is NULL if it is not known which columns are read. */
static const char *
check_read(const Judge *judge, Flow *flow, int index, Access *read, const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, judge->flows)
	{
		const Flow *writer = lfirst(cell);
		int place = foreach_current_index(cell);
		bool is_left = place >= index && judge->wiped[place] >= index;

		if (!writes_table(writer, read->table) ||
			(scan != NULL && only_updates(writer) &&
			 !changes_any(writer, scan->relid, columns_mentioned(flow->mentions, scan))))
			continue;
		if (!(is_left && meets_writes(read, &judge->run, writer, &judge->run)) &&
			!meets_writes(read, &judge->run, writer, NULL) &&
			!meets_writes(read, &judge->run, writer, &judge->far))
			continue;
		if (scan != NULL && first_to_wipe(judge, rows_scanned(flow, scan)) < index)
			return NULL;
		return psprintf("it reads rows of table %s that it also changes", read->table);
	}
	return NULL;
}

static const char *
check_reads(const Judge *judge, Flow *flow, int index)
{
	ListCell *cell;
	ListCell *each;

	foreach (cell, flow->accesses)
	{
		Access *access = lfirst(cell);
		const TableScan *scan = NULL;
		const char *why;

		if (access->kind != ACCESS_READ || (access == flow->matched && flow->inserted == NULL))
			continue;
		foreach (each, flow->scans)
		{
			if (((TableScan *) lfirst(each))->access == access)
				scan = lfirst(each);
		}
		if ((why = check_read(judge, flow, index, access, scan)) != NULL)
			return why;
	}
	return NULL;
}

/* A statement also reads its target, where the second time it finds what later ones have done. */
static const char *
check_target(const Judge *judge, Flow *flow, int index)
{
	for (int i = index + 1; i < list_length(judge->flows) && flow->target != NULL; i++)
	{
		const Flow *later = list_nth(judge->flows, i);
		const TableScan *target = flow->statement->kind == STATEMENT_REPLACE_WHERE
									  ? ((Removal *) linitial(flow->removals))->scan
									  : flow->target;
		List *columns = list_concat(columns_mentioned(flow->mentions, target), flow->keys);

		if (writes_table(later, flow->table) && judge->wiped[i] > index &&
			(changes_any(later, target->relid, columns) ||
			 (later->inserted != NULL && flow->inserted == NULL && flow->writes != NIL)))
			return psprintf("it reads rows of table %s that it also changes", flow->table);
	}
	return NULL;
}

const char *
script_why_unrepeatable(Script *script, const Slice *run, const Slice *next)
{
	static const char *(*const checks[])(const Judge *, Flow *, int) = {
		check_old_rows, check_writes, check_reads, check_target};
	Judge judge = {NIL, *run, *next, imagine_far_run(run),
				   list_concat(list_make2(&judge.run, &judge.next), imagine_runs(run))};
	const char *why;
	ListCell *cell;

	foreach (cell, flows_of_script(script))
	{
		Flow *flow = lfirst(cell);

		if ((why = flow_why_unseen(flow)) != NULL)
			return why;
		if (!flow_is_harmless_command(flow))
			judge.flows = lappend(judge.flows, flow);
	}
	judge.wiped = palloc(list_length(judge.flows) * sizeof(int));
	foreach (cell, judge.flows)
		judge.wiped[foreach_current_index(cell)] =
			when_wiped(&judge, lfirst(cell), foreach_current_index(cell));
	for (size_t i = 0; i < lengthof(checks); i++)
	{
		foreach (cell, judge.flows)
		{
			CHECK_FOR_INTERRUPTS();
			if ((why = checks[i](&judge, lfirst(cell), foreach_current_index(cell))) != NULL)
				return why;
		}
	}
	return NULL;
}
