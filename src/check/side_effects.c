/*
 * side_effects.c
 *		Warning of the triggers, foreign keys and functions that may write rows for a statement.
 *
 * Whether they write anything is not known until they run, so they are not refused. Partitions are
 * read from the catalogs and not opened, so as not to wait for a lock on one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_language.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog_scan.h"
#include "check/side_effects.h"
#include "stale/log.h"

#define NOT_CAPTURED "which keep_undo and backfill_diff do not see"

typedef struct TriggerSearch
{
	Review *review;
	const TableWrite *write;
	bool moves_rows; /* to other partitions, which deletes and inserts them */
} TriggerSearch;

/* Extensions' functions in C are mostly volatile for another reason, as uuid_generate_v4 is. */
static bool
may_write(Oid function)
{
	HeapTuple row = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	const FormData_pg_proc *form = row != NULL ? (Form_pg_proc) GETSTRUCT(row) : NULL;

	return form != NULL && form->provolatile == PROVOLATILE_VOLATILE &&
		   form->prolang != INTERNALlanguageId &&
		   (form->prolang != ClanguageId || form->prorettype == TRIGGEROID);
}

/* Of the target or a child, whose columns may have other numbers. Column 0 is an expression. */
static bool
may_update(const TableWrite *write, Oid relid, const AttrNumber *columns, int count)
{
	for (int i = 0; TRIGGER_FOR_UPDATE(write->events) && i < count; i++)
	{
		const char *name = get_attname(relid, columns[i], true);

		if (write->assigned == NULL || name == NULL || get_attgenerated(relid, columns[i]) ||
			bms_is_member(get_attnum(write->relid, name), write->assigned))
			return true;
	}
	return false;
}

static bool
may_move_rows(const TableWrite *write, const List *family)
{
	ListCell *cell;

	foreach (cell, family)
	{
		HeapTuple row = SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		const FormData_pg_partitioned_table *key =
			row != NULL ? (Form_pg_partitioned_table) GETSTRUCT(row) : NULL;

		if (key != NULL && may_update(write, key->partrelid, key->partattrs.values, key->partnatts))
			return true;
	}
	return false;
}

static bool
is_key_action(Oid function)
{
	return function == F_RI_FKEY_CASCADE_DEL || function == F_RI_FKEY_SETNULL_DEL ||
		   function == F_RI_FKEY_SETDEFAULT_DEL || function == F_RI_FKEY_CASCADE_UPD ||
		   function == F_RI_FKEY_SETNULL_UPD || function == F_RI_FKEY_SETDEFAULT_UPD;
}

static void
warn_of_key(const TriggerSearch *search, const FormData_pg_trigger *trigger)
{
	HeapTuple row = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(trigger->tgconstraint));
	const FormData_pg_constraint *key = row != NULL ? (Form_pg_constraint) GETSTRUCT(row) : NULL;
	AttrNumber referring[INDEX_MAX_KEYS];
	AttrNumber referred[INDEX_MAX_KEYS];
	int count;

	if (key == NULL)
		return;
	DeconstructFkConstraintRow(row, &count, referring, referred, NULL, NULL, NULL, NULL, NULL);
	if (TRIGGER_FOR_DELETE(trigger->tgtype) ||
		may_update(search->write, trigger->tgrelid, referred, count))
		search->review->warnings =
			messages_add(search->review->warnings,
						 psprintf("foreign key \"%s\" may change rows of %s, " NOT_CAPTURED,
								  NameStr(key->conname), flow_table_name(key->conrelid, NULL)));
}

static void
visit_trigger(void *arg, HeapTuple row, TupleDesc columns)
{
	const TriggerSearch *search = arg;
	const FormData_pg_trigger *trigger = (Form_pg_trigger) GETSTRUCT(row);
	bool is_of_child = trigger->tgrelid != search->write->relid;
	bool is_key = is_key_action(trigger->tgfoid);
	int events = search->write->events;

	/* A child's statement triggers do not fire, and its clones are named with the parent. */
	if (is_of_child && (!TRIGGER_FOR_ROW(trigger->tgtype) || OidIsValid(trigger->tgparentid)))
		return;

	/* Only to a foreign key that refers to the whole target is a move still an update. */
	if (search->moves_rows && TRIGGER_FOR_ROW(trigger->tgtype) && (is_of_child || !is_key))
		events |= TRIGGER_TYPE_INSERT | TRIGGER_TYPE_DELETE;
	if (trigger->tgenabled == TRIGGER_DISABLED || (trigger->tgtype & events) == 0)
		return;
	if (is_key)
		warn_of_key(search, trigger);
	else if (may_write(trigger->tgfoid) && !is_watch_trigger(trigger->tgfoid))
		search->review->warnings = messages_add(
			search->review->warnings,
			psprintf("trigger \"%s\" on %s may write other rows, " NOT_CAPTURED,
					 NameStr(trigger->tgname), flow_table_name(trigger->tgrelid, NULL)));
}

void
side_effects_of_write(Review *review, const TableWrite *write, const List *family)
{
	TriggerSearch search = {review, write, may_move_rows(write, family)};
	ListCell *cell;

	foreach (cell, family)
	{
		CHECK_FOR_INTERRUPTS();
		catalog_scan_triggers(lfirst_oid(cell), visit_trigger, &search);
	}
}

static bool
visit_function(Oid function, void *arg)
{
	Review *review = arg;

	if (func_volatile(function) == PROVOLATILE_VOLATILE && may_write(function))
		review->warnings = messages_add(
			review->warnings, psprintf("function %s is volatile and may write rows, " NOT_CAPTURED,
									   get_func_name(function)));
	return false;
}

static bool
visit_calls(Node *node, void *review)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, visit_calls, review, 0);
	check_functions_in_node(node, visit_function, review);
	return expression_tree_walker(node, visit_calls, review);
}

void
side_effects_of_calls(Review *review, Node *tree)
{
	visit_calls(tree, review);
}
