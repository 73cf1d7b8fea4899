/*
 * writes.c
 *		The rows that an analysed INSERT, UPDATE, DELETE or MERGE finds, and those that it leaves.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "reach/flow.h"

Access *
flow_add_access(Flow *flow, AccessKind kind, char *table, List *dimensions)
{
	Access *access = palloc(sizeof(Access));

	*access = (Access){kind, table, dimensions};
	flow->accesses = lappend(flow->accesses, access);
	return access;
}

/* The scan of the table that is written. A view that triggers or rules write stands for itself. */
TableScan *
flow_target(Flow *flow, Oid relid, const Rows *rows)
{
	Relation relation = relation_open(relid, NoLock);
	bool is_opaque =
		relation->rd_rel->relkind == RELKIND_VIEW &&
		(relation->trigdesc != NULL || relation->rd_rules->numLocks > 1 || rows->scans == NIL ||
		 view_query_is_auto_updatable(get_view_query(relation), false) != NULL);
	TableScan *scan = is_opaque ? palloc0(sizeof(TableScan)) : linitial(rows->scans);

	relation_close(relation, NoLock);
	if (is_opaque)
		*scan = (TableScan){.number = ++flow->numbers, .relid = relid, .columns = rows->columns};
	flow->hides_writes |= is_opaque;
	flow->scans = list_delete_ptr(flow->scans, scan);
	flow->target = scan;
	flow->relid = scan->relid;
	flow->table = flow_table_name(scan->relid, NULL);
	flow_add_policies(flow, scan->relid);
	return scan;
}

/* Put a value in the place of the table's column that the target's nth column is or shows. */
void
flow_assign(List *values, const TableScan *scan, const Rows *target, int number, Node *value)
{
	ListCell *cell;

	foreach (cell, scan->columns)
	{
		if (equal(lfirst(cell), list_nth(target->columns, number - 1)))
			list_nth_cell(values, foreach_current_index(cell))->ptr_value = value;
	}
}

List *
flow_no_values(const TableScan *scan)
{
	List *values = NIL;

	while (list_length(values) < list_length(scan->columns))
		values = lappend(values, NULL);
	return values;
}

/* Each is also added to "noted" as an Assignment, unless that is NULL. */
static List *
assign_all(Level *level, List *values, const TableScan *scan, const List *assignments, List **noted)
{
	ListCell *cell;

	foreach (cell, assignments)
	{
		const TargetEntry *entry = lfirst(cell);
		int earlier = list_length(level->flow->mentions);
		Node *value = flow_simplify(level_value(level, (Node *) entry->expr));

		if (noted != NULL)
		{
			*noted = lappend(*noted, palloc(sizeof(Assignment)));
			*(Assignment *) llast(*noted) =
				(Assignment){value, list_copy_tail(level->flow->mentions, earlier)};
		}
		if (!entry->resjunk)
			flow_assign(values, scan, level_entry(level, level->query->resultRelation),
						entry->resno, value);
	}
	return values;
}

static Node *
substitute(Node *node, void *values)
{
	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, substitute, values);
	if (((Var *) node)->varattno > 0 && list_nth(values, ((Var *) node)->varattno - 1) != NULL)
		return list_nth(values, ((Var *) node)->varattno - 1);
	((Var *) (node = copyObject(node)))->varno = 0;
	return node;
}

/* Put in what generated columns make of the other values. */
static List *
generate_columns(const Flow *flow, List *values)
{
	Relation relation = relation_open(flow->relid, NoLock);

	for (int i = 0; i < list_length(values); i++)
	{
		if (TupleDescAttr(RelationGetDescr(relation), i)->attgenerated != '\0')
			list_nth_cell(values, i)->ptr_value =
				flow_simplify(substitute(build_column_default(relation, i + 1), values));
	}
	relation_close(relation, NoLock);
	return values;
}

RowWrite *
flow_add_write(Flow *flow, Oid relid, bool inserts, List *changed)
{
	RowWrite *write = palloc(sizeof(RowWrite));

	*write = (RowWrite){relid, inserts, changed, flow->target};
	flow->writes = lappend(flow->writes, write);
	return write;
}

static Access *
add_access_to_rows(Flow *flow, List *values, const List *facts)
{
	return flow_add_access(flow, ACCESS_ADD, flow->table,
						   dimensions_of(flow, flow->relid, generate_columns(flow, values), facts));
}

/* New rows with these values. */
Access *
flow_add_rows(Flow *flow, List *values, const List *facts)
{
	RowWrite *write = flow_add_write(flow, flow->relid, true, NIL);

	write->values = values;
	write->facts = facts;
	return add_access_to_rows(flow, values, facts);
}

/* Old rows get these values. UPDATE SET * leaves a column as it is if ON equates the two. */
static RowWrite *
add_updated_rows(Flow *flow, const TableScan *scan, List *values, const List *facts)
{
	const List *old = generate_columns(flow, list_copy(scan->columns));
	List *changed = NIL;
	RowWrite *write;

	add_access_to_rows(flow, values, facts);
	for (int i = 0; i < list_length(values); i++)
	{
		Node *before = list_nth(old, i);
		Node *after = list_nth(values, i);

		if (before != NULL && !equal(before, after) &&
			(after == NULL || !list_member(values_equal_to(after, facts), before)))
			changed = lappend_int(changed, i + 1);
	}
	write = flow_add_write(flow, flow->relid, false, changed);
	write->values = values;
	write->facts = facts;
	return write;
}

/* Of a new row's values, just those of the key: they are all that an old row is known to share. */
List *
flow_match_keys(Flow *flow, AccessKind kind, const List *keys)
{
	List *values = list_copy(flow->values);
	ListCell *cell;

	foreach (cell, values)
	{
		if (!list_member_int(keys, foreach_current_index(cell) + 1))
			lfirst(cell) = NULL;
	}
	flow->keys = list_copy(keys);
	flow->matched = flow_add_access(flow, kind, flow->table,
									dimensions_of(flow, flow->relid, values, flow->source_facts));
	return values;
}

/* Does an assignment read a column of the old row that it also sets? */
static bool
reads_what_it_sets(Node *read, const TableScan *scan, const List *values)
{
	ListCell *cell;

	foreach (cell, pull_var_clause(read, 0))
	{
		const Var *column = lfirst(cell);

		if (column->varno == scan->number && !equal(list_nth(values, column->varattno - 1), column))
			return true;
	}
	return false;
}

static List *
read_update(Level *level, const TableScan *scan, const List *assignments, const List *facts)
{
	Flow *flow = level->flow;
	List *noted = NIL;
	List *values = assign_all(level, list_copy(scan->columns), scan, assignments, &noted);
	List *changed = NIL;

	flow->accumulates |= reads_what_it_sets((Node *) values, scan, values);
	add_updated_rows(flow, scan, list_copy(values), facts)->assignments = noted;
	for (int i = 0; i < list_length(values); i++)
	{
		Node *value = list_nth(values, i);

		if (value == list_nth(scan->columns, i))
			continue;
		changed = lappend_int(changed, i + 1);
		value = strip_implicit_coercions(value);
		flow->adds_up |= is_opclause(value) &&
						 strcmp(get_opname(((OpExpr *) value)->opno), "+") == 0 &&
						 list_member(pull_var_clause(value, 0), list_nth(scan->columns, i));
	}
	if (changed != NIL)
		flow_add_cascades(flow, dimensions_of(flow, scan->relid, scan->columns, facts), changed);
	return values;
}

/* Does one of the facts tie the scan's rows to a marker or to the rows of another table? */
bool
facts_link(const List *facts, const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);
		bool links = fact->arms != NIL;

		for (int i = 0; i < list_length(fact->arms); i++)
			links &= facts_link(list_nth(fact->arms, i), scan);
		for (int side = 0; side < 2 && fact->is_equality; side++)
			links |= bms_is_member(scan->number, numbers_in(fact->sides[side])) &&
					 !bms_is_member(scan->number, numbers_in(fact->sides[1 - side])) &&
					 (contain_var_clause(fact->sides[1 - side]) ||
					  expression_markers(fact->sides[1 - side]) != 0);
		if (links)
			return true;
	}
	return false;
}

/* May the facts pick other rows of the scan in another run, even if they give no limit? */
static bool
facts_vary(const List *facts, const TableScan *scan)
{
	ListCell *cell;

	foreach (cell, facts)
	{
		Node *clause = ((Fact *) lfirst(cell))->clause;
		Bitmapset *numbers = numbers_in(clause);

		if (bms_is_member(scan->number, numbers) &&
			(bms_num_members(numbers) > 1 || expression_markers(clause) != 0))
			return true;
	}
	return facts_link(facts, scan);
}

Removal *
flow_add_removal(Flow *flow, TableScan *scan, int offset, bool deletes)
{
	Removal *removal = palloc(sizeof(Removal));
	List *dimensions = dimensions_of(flow, scan->relid, scan->columns, scan->facts);
	StatementKind kind = flow->statement->kind;

	scan->access = flow_add_access(flow,
								   deletes && dimensions == NIL && !facts_vary(scan->facts, scan)
									   ? ACCESS_CLEAR
									   : ACCESS_CHANGE,
								   flow->table, dimensions);
	*removal = (Removal){scan,
						 kind == STATEMENT_REPLACE_WHERE       ? "REPLACE WHERE"
						 : kind == STATEMENT_REPLACE_ON        ? "REPLACE ON"
						 : kind == STATEMENT_MERGE || !deletes ? "WHEN NOT MATCHED BY SOURCE"
															   : "DELETE",
						 offset, .deletes = deletes};
	if (deletes && OidIsValid(scan->relid))
		flow_add_cascades(flow, dimensions, NIL);
	flow->removals = lappend(flow->removals, removal);
	return removal;
}

/* A BY SOURCE clause, whose condition is in the scan's facts. */
static void
read_by_source(Level *level, TableScan *scan, const List *assignments, int offset)
{
	Removal *removal = flow_add_removal(level->flow, scan, offset, assignments == NIL);
	bool accumulates = level->flow->accumulates;
	const List *values =
		assignments != NIL ? read_update(level, scan, assignments, scan->facts) : NIL;
	ListCell *cell;

	removal->what = "WHEN NOT MATCHED BY SOURCE";
	level->flow->accumulates = accumulates;
	foreach (cell, values != NIL ? scan->facts : NIL)
		removal->closes_rows |= reads_what_it_sets(((Fact *) lfirst(cell))->clause, scan, values);
	removal->marks_time = expression_markers((Node *) values) != 0;
}

/* The columns of each index that can refuse a row. An expression's is 0; an exclusion has none. */
List *
unique_keys_of(Oid relid)
{
	Relation relation = relation_open(relid, NoLock);
	List *keys = NIL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(relation))
	{
		HeapTuple row = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		const FormData_pg_index *index = row != NULL ? (Form_pg_index) GETSTRUCT(row) : NULL;
		List *key = NIL;

		if (index == NULL || !(index->indisunique || index->indisexclusion))
			continue;
		for (int i = 0; i < index->indnkeyatts && !index->indisexclusion; i++)
			key = lappend_int(key, index->indkey.values[i]);
		keys = lappend(keys, key);
	}
	relation_close(relation, NoLock);
	return keys;
}

/* A partition may have unique indexes of its own, and other numbers for its columns. */
static List *
unique_keys_within(Oid relid)
{
	List *keys = NIL;
	ListCell *table;
	ListCell *key;
	ListCell *column;

	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return unique_keys_of(relid);
	foreach (table, find_all_inheritors(relid, AccessShareLock, NULL))
	{
		foreach (key, unique_keys_of(lfirst_oid(table)))
		{
			foreach (column, (List *) lfirst(key))
			{
				if (lfirst_int(column) > 0)
					lfirst_int(column) =
						get_attnum(relid, get_attname(lfirst_oid(table),
													  (AttrNumber) lfirst_int(column), false));
			}
			keys = list_append_unique(keys, lfirst(key));
		}
	}
	return keys;
}

/* The sets of columns on which the INSERT may find a conflict; an expression's column is 0. */
static List *
arbiters(Level *level, const TableScan *scan, const OnConflictExpr *conflict)
{
	Bitmapset *columns = NULL;
	List *keys = NIL;
	ListCell *cell;
	Oid constraint;

	foreach (cell, conflict->arbiterElems)
	{
		const Var *column = (Var *) level_value(level, lfirst_node(InferenceElem, cell)->expr);

		keys = lappend_int(
			keys, IsA(column, Var) && column->varno == scan->number ? column->varattno : 0);
	}
	if (OidIsValid(conflict->constraint) && !list_member_ptr(unique_keys_of(scan->relid), NIL))
		columns = get_relation_constraint_attnos(
			scan->relid, get_constraint_name(conflict->constraint), true, &constraint);
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		keys = lappend_int(keys, i + FirstLowInvalidHeapAttributeNumber);
	if (keys != NIL || OidIsValid(conflict->constraint))
		return list_make1(keys);
	return unique_keys_within(scan->relid);
}

static void
read_insert(Level *level, TableScan *scan)
{
	Flow *flow = level->flow;
	const OnConflictExpr *conflict = level->query->onConflict;
	Rows *target = level_entry(level, level->query->resultRelation);
	Rows *source = level_join(level, (Node *) level->query->jointree);
	ListCell *cell;

	flow->values = assign_all(level, flow_no_values(scan), scan, level->query->targetList, NULL);
	rows_restrict(&(Rows){.scans = source->scans}, flow->source_facts = source->facts);
	flow->inserted = flow_add_rows(flow, flow->values, source->facts);
	foreach (cell, conflict != NULL ? arbiters(level, scan, conflict) : NIL)
	{
		bool updates = conflict->action == ONCONFLICT_UPDATE;
		List *keys = flow_match_keys(flow, updates ? ACCESS_CHANGE : ACCESS_READ, lfirst(cell));
		List *facts = list_copy(source->facts);

		if (!updates)
			continue;
		for (int i = 0; i < list_length(keys); i++)
		{
			if (list_nth(keys, i) != NULL)
				facts = lappend(facts, fact_compare(list_nth(scan->columns, i),
													BTEqualStrategyNumber, list_nth(keys, i)));
		}
		level->entries[conflict->exclRelIndex] = palloc0(sizeof(Rows));
		if (equal(target->columns, scan->columns))
			level->entries[conflict->exclRelIndex]->columns = flow->values;
		level_facts(level, conflict->onConflictWhere);
		read_update(level, scan, conflict->onConflictSet, facts);
	}
}

/* The target's columns that ON equates with something. */
static List *
keys_of_join(const TableScan *scan, const List *facts)
{
	List *keys = NIL;
	ListCell *cell;

	foreach (cell, facts)
	{
		const Fact *fact = lfirst(cell);
		ListCell *column;

		foreach (column, pull_var_clause(fact->clause, 0))
		{
			if (lfirst_node(Var, column)->varno == scan->number)
				keys = list_append_unique_int(keys, lfirst_node(Var, column)->varattno);
		}
	}
	return keys;
}

static bool
reads_both_sides(Node *condition, int target)
{
	Bitmapset *relations = NULL;
	ListCell *cell;

	foreach (cell, pull_vars_of_level(condition, 0))
		relations = bms_add_member(relations, lfirst_node(Var, cell)->varno);
	return bms_is_member(target, relations) && bms_num_members(relations) > 1;
}

/*
 * Does the condition compare the target with the source? An OR must do so in every arm. There the
 * sides may be tested apart, as in t.k = s.k OR (t.k IS NULL AND s.k IS NULL).
 */
static bool
relates_to_source(Node *condition, int target)
{
	bool any = false;
	bool all = true;
	ListCell *cell;

	check_stack_depth();
	if (!is_andclause(condition) && !is_orclause(condition))
		return reads_both_sides(condition, target);
	foreach (cell, ((BoolExpr *) condition)->args)
	{
		Node *part = lfirst(cell);
		bool relates = is_orclause(condition) && is_andclause(part)
						   ? reads_both_sides(part, target)
						   : relates_to_source(part, target);

		any |= relates;
		all &= relates;
	}
	return is_andclause(condition) ? any : all;
}

/*
 * The level is that of REPLACE ON as a DELETE that joins. A condition that does not relate the two
 * sides takes its rows whatever the source holds, as that of REPLACE WHERE does.
 */
void
flow_delete_matches(Level *level, int offset)
{
	Flow *flow = level->flow;
	TableScan *scan = flow->target;
	Node *condition = level->query->jointree->quals;
	List *joined = level_facts(level, condition);
	List *matched = list_concat(list_concat_copy(flow->source_facts, scan->facts), joined);

	flow->conditions = lappend(flow->conditions, joined);
	flow->keys = keys_of_join(scan, joined);
	flow->match_facts = joined;
	if (relates_to_source(condition, level->query->resultRelation))
	{
		flow->matched = flow_add_access(flow, ACCESS_CHANGE, flow->table,
										dimensions_of(flow, scan->relid, scan->columns, matched));
		flow_add_cascades(flow, flow->matched->dimensions, NIL);
		return;
	}
	scan->facts = list_concat_copy(scan->facts, joined);
	flow->matched = flow_add_removal(flow, scan, offset, true)->scan->access;
}

/* "stands_for_update" is as in QueryRole. */
static void
read_merge(Level *level, TableScan *scan, const List *stands_for_update, int offset)
{
	Flow *flow = level->flow;
	Rows *rows = level_join(level, (Node *) makeFromExpr(level->query->jointree->fromlist, NULL));
	List *joined = level_facts(level, compat_merge_condition(level->query));
	List *matched = list_concat_copy(list_concat_copy(rows->facts, scan->facts), joined);
	AccessKind kind = ACCESS_READ;
	bool deletes = false;
	ListCell *cell;

	flow->source_facts = rows->facts;
	foreach (cell, level->query->mergeActionList)
	{
		const MergeAction *action = lfirst(cell);
		bool inserts = action->commandType == CMD_INSERT &&
					   !list_member_int(stands_for_update, foreach_current_index(cell));
		List *facts = level_facts(level, action->qual);

		if (action->commandType == CMD_NOTHING)
			continue;
		if (compat_acts_by_source(action))
		{
			TableScan *own = memcpy(palloc(sizeof(TableScan)), scan, sizeof(TableScan));

			own->facts = facts;
			read_by_source(level, own, action->targetList, offset);
		}
		else if (inserts)
		{
			flow->values = assign_all(level, flow_no_values(scan), scan, action->targetList, NULL);
			flow->inserted = flow_add_rows(flow, flow->values, list_concat(facts, rows->facts));
		}
		else
		{
			kind = ACCESS_CHANGE;
			deletes |= action->commandType == CMD_DELETE;
			if (action->commandType != CMD_DELETE)
				read_update(level, scan, action->targetList, list_concat(facts, matched));
		}
	}

	/* Only matches count, unless a clause acts on other rows. */
	rows_restrict(rows, flow->inserted != NULL || flow->removals != NIL ? rows->facts : matched);
	flow->keys = keys_of_join(scan, joined);
	flow->match_facts = joined;
	flow->deletes_matches = deletes;
	flow->matched = flow_add_access(flow, kind, flow->table,
									dimensions_of(flow, scan->relid, scan->columns, matched));
	if (deletes)
		flow_add_cascades(flow, flow->matched->dimensions, NIL);
}

void
flow_read_query(Flow *flow, Level *parent, Query *query, QueryRole role)
{
	Level *level = level_begin(flow, parent, query);
	TableScan *scan;
	ListCell *cell;

	foreach (cell, query->cteList)
	{
		Query *inner = (Query *) lfirst_node(CommonTableExpr, cell)->ctequery;

		if (inner->commandType != CMD_SELECT)
			flow_read_query(flow, level, inner, (QueryRole){role.offset});
	}
	if (query->commandType == CMD_SELECT)
	{
		flow->rows = rows_of_query(flow, parent, query);
		return;
	}
	scan = flow_target(flow, rt_fetch(query->resultRelation, query->rtable)->relid,
					   level_entry(level, query->resultRelation));
	flow_add_rules(flow, query->commandType);
	if (query->commandType == CMD_INSERT)
		read_insert(level, scan);
	else if (query->commandType == CMD_MERGE)
		read_merge(level, scan, role.stands_for_update, role.offset);
	else
	{
		List *facts = level_join(level, (Node *) query->jointree)->facts;

		/* A view that stands for itself is not among the scans that the join restricts. */
		scan->facts = scan->facts != NIL ? scan->facts : facts;
		flow->conditions = lappend(flow->conditions, facts);
	}
	if (role.is_by_source)
		read_by_source(level, scan, query->targetList, role.offset);
	else if (query->commandType == CMD_DELETE)
	{
		Removal *removal = flow_add_removal(flow, scan, role.offset, true);

		removal->is_command = flow->statement->kind == STATEMENT_PLAIN;
		removal->is_exact = !query->hasSubLinks && list_length(query->jointree->fromlist) == 1;
	}
	else if (query->commandType == CMD_UPDATE)
	{
		flow->updated = scan;
		flow->matched = scan->access =
			flow_add_access(flow, ACCESS_CHANGE, flow->table,
							dimensions_of(flow, scan->relid, scan->columns, scan->facts));
		read_update(level, scan, query->targetList, scan->facts);
	}
	level_value(level, (Node *) query->returningList);
}
