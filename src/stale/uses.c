/*
 * uses.c
 *		What a script does to the rows that other assets can see.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "reach/changes.h"
#include "stale/implied.h"
#include "stale/uses.h"
#include "store/rows.h"

/*
 * Do the added rows go back as far as the others? Their upper ends are not compared, since rows
 * that are summed up by the hour or the month bear the time at which that begins.
 */
static bool
goes_back_as_far(const Access *added, const Access *rows, const Slice *run)
{
	bool is_compared = false;
	ListCell *first;
	ListCell *second;

	foreach (first, added->dimensions)
	{
		foreach (second, rows->dimensions)
		{
			const Dimension *a = lfirst(first);
			const Dimension *b = lfirst(second);

			if (strcmp(a->name, b->name) != 0)
				continue;
			if (limit_range(a->limit, run).low > limit_range(b->limit, run).low)
				return false;
			is_compared = true;
		}
	}
	return is_compared;
}

/* Does one of the flows insert such rows? With "anywhere", any rows of the table will do. */
static bool
inserts_rows(const List *flows, Access *rows, const Slice *run, bool anywhere)
{
	ListCell *cell;
	ListCell *each;

	CHECK_FOR_INTERRUPTS();
	foreach (cell, flows)
	{
		const Flow *flow = lfirst(cell);

		foreach (each, flow->inserted != NULL ? flow->accesses : NIL)
		{
			Access *added = lfirst(each);

			if (added->kind == ACCESS_ADD && added->table != NULL &&
				strcmp(added->table, rows->table) == 0 &&
				(anywhere ||
				 (goes_back_as_far(added, rows, run) && accesses_meet(added, run, rows, run))))
				return true;
		}
	}
	return false;
}

static void
add_columns(Use *use, Oid relid, const List *numbers)
{
	ListCell *cell;

	use->has_columns = OidIsValid(relid);
	foreach (cell, use->has_columns ? numbers : NIL)
		use->columns = lappend(
			use->columns, makeString(get_attname(relid, (AttrNumber) lfirst_int(cell), false)));
}

static void
describe_read(Use *use, const Flow *flow)
{
	ListCell *cell;

	use->kind = USE_READ;
	foreach (cell, flow->is_analyzed ? flow->scans : NIL)
	{
		const TableScan *scan = lfirst(cell);

		if (scan->access == use->access)
			add_columns(use, scan->relid, columns_mentioned(flow->mentions, scan));
	}
}

static const Removal *
removal_of(const Flow *flow, const Access *access)
{
	ListCell *cell;

	foreach (cell, flow->removals)
	{
		if (((Removal *) lfirst(cell))->scan->access == access)
			return lfirst(cell);
	}
	return NULL;
}

/* "rest" are the flows from the one that deletes on. A foreign key's cascade has no removal. */
static UseKind
kind_of_deletion(const List *rest, Access *access, const Removal *removal, const Slice *run)
{
	const Flow *flow = linitial(rest);
	const List *facts = removal != NULL ? removal->scan->facts : NIL;
	bool is_refilled = inserts_rows(rest, access, run, true);
	bool goes_by_keys = removal == NULL || !removal->is_exact;
	ListCell *cell;

	if (access->kind != ACCESS_CLEAR)
		return (goes_by_keys && access->dimensions == NIL && is_refilled) ||
					   inserts_rows(rest, access, run, false)
				   ? USE_LOAD
				   : USE_DELETE;
	foreach (cell, flow->inserted == NULL ? facts : NIL)
	{
		if (!is_refilled || !value_is_steady(flow, ((Fact *) lfirst(cell))->clause))
			return USE_DELETE;
	}
	return USE_EMPTY;
}

static void
describe_write(Use *use, const List *rest, const Slice *run)
{
	const Flow *flow = linitial(rest);
	const Removal *removal = removal_of(flow, use->access);
	bool deletes = removal != NULL                ? removal->deletes
				   : use->access == flow->matched ? flow->deletes_matches && flow->inserted == NULL
												  : use->access->kind != ACCESS_ADD;
	ListCell *cell;

	if (flow->statement->kind == STATEMENT_PLAIN &&
		IsA(flow->statement->raw->stmt, RefreshMatViewStmt))
		use->kind = USE_LOAD;
	else if (deletes)
		use->kind = kind_of_deletion(rest, use->access, removal, run);
	else
		use->kind = flow->inserted != NULL || flow->writes == NIL ? USE_LOAD : USE_UPDATE;
	foreach (cell, use->kind == USE_UPDATE && flow->is_analyzed ? flow->writes : NIL)
		add_columns(use, ((RowWrite *) lfirst(cell))->relid, ((RowWrite *) lfirst(cell))->changed);
}

static List *
add_use(List *uses, Use use)
{
	return lappend(uses, memcpy(palloc(sizeof(Use)), &use, sizeof(Use)));
}

List *
uses_of_script(Script *script, const Slice *run)
{
	const List *flows = flows_of_script(script);
	const Reach *reach = reach_of_flows(flows);
	const List *tables = reach_tables_touched(reach);
	List *uses = NIL;
	int count = 0;

	for (int i = 0; i < list_length(flows); i++)
	{
		const Flow *flow = list_nth(flows, i);
		ListCell *cell;

		foreach (cell, flow->accesses)
		{
			Use use = {.access = lfirst(cell)};
			bool is_own;

			if (use.access->table == NULL || !texts_contain(tables, use.access->table))
				continue;
			if (use.access->kind == ACCESS_READ)
				describe_read(&use, flow);
			else
				describe_write(&use, list_copy_tail(flows, i), run);
			is_own = use.kind == USE_READ &&
					 (use.access == flow->matched ||
					  inserts_rows(list_copy_head(flows, i), use.access, run, false));

			/* The reach has the same accesses in order, with limits that others can trust. */
			use.access = list_nth(reach->accesses, count++);
			if (!is_own)
				uses = add_use(uses, use);

			/* CREATE TABLE AS fills its table, and so may a CALL. */
			if (use.kind == USE_EMPTY && (flow->removals == NIL || reach->hides_writes))
				uses = add_use(uses, (Use){USE_LOAD, use.access});
		}
	}
	return uses;
}

char *
uses_to_text(const List *uses)
{
	List *nodes = NIL;
	ListCell *cell;

	foreach (cell, uses)
	{
		const Use *use = lfirst(cell);

		nodes = list_append_unique(
			nodes, list_make3(list_make2_int(use->kind, use->has_columns), use->columns,
							  makeString(reach_to_text(&(Reach){list_make1(use->access)}))));
	}
	return nodeToString(nodes);
}

List *
uses_from_text(const char *text)
{
	const List *nodes = stringToNode(text);
	List *uses = NIL;
	ListCell *cell;

	foreach (cell, nodes)
	{
		const List *parts = lfirst(cell);

		uses = add_use(uses, (Use){(UseKind) linitial_int(linitial(parts)),
								   linitial(reach_from_text(strVal(lthird(parts)))->accesses),
								   lsecond_int(linitial(parts)), lsecond(parts)});
	}
	return uses;
}

List *
uses_tables(const List *uses, UseKind kind)
{
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, uses)
	{
		const Use *use = lfirst(cell);

		if (use->kind == kind && !texts_contain(tables, use->access->table))
			tables = lappend(tables, use->access->table);
	}
	return tables;
}
