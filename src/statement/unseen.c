/*
 * unseen.c
 *		Refusing the SQL whose writes capture.c would not see.
 *
 * These checks are made when SQL is validated, and again before each step of a run: a table may
 * have changed since, or may not have existed. Rules hide nothing, since we execute the queries
 * that they make. What functions and triggers write is only warned of (check/side_effects.c).
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "parser/parsetree.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "statement/target.h"
#include "statement/unseen.h"

#define WITHOUT_CAPTURE "do without keep_undo and backfill_diff."

static void
refuse_command(const char *command, const char *remedy)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot capture what %s changes", command),
			errdetail("Only the rows of top-level INSERT, UPDATE, DELETE, MERGE and REPLACE "
					  "statements are seen."),
			errhint("%s, or " WITHOUT_CAPTURE, remedy));
}

static void
refuse_table(const char *kind, Oid relid, const char *reason, const char *remedy)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot capture the changes to %s \"%s\"", kind, get_rel_name(relid)),
			errdetail_internal("%s", reason), errhint("%s, or " WITHOUT_CAPTURE, remedy));
}

static const RangeVar *
relation_made_by(const Node *command)
{
	switch (nodeTag(command))
	{
		case T_CreateStmt:
			return ((const CreateStmt *) command)->relation;
		case T_CreateTableAsStmt:
			return ((const CreateTableAsStmt *) command)->into->rel;
		case T_CreateSeqStmt:
			return ((const CreateSeqStmt *) command)->sequence;
		case T_ViewStmt:
			return ((const ViewStmt *) command)->view;
		default:
			return NULL;
	}
}

char *
temporary_made_by(const Node *command)
{
	const RangeVar *name = relation_made_by(command);

	if (name != NULL && (name->relpersistence == RELPERSISTENCE_TEMP ||
						 (name->schemaname != NULL && strcmp(name->schemaname, "pg_temp") == 0)))
		return name->relname;
	return NULL;
}

static bool
is_lasting(const RangeVar *name, const List *temporary)
{
	Oid relid = table_find(name);

	if (name->schemaname == NULL && list_member(temporary, makeString(name->relname)))
		return false;
	return OidIsValid(relid) && get_rel_persistence(relid) != RELPERSISTENCE_TEMP;
}

static bool
any_is_lasting(const List *names, const List *temporary)
{
	ListCell *cell;

	foreach (cell, names)
	{
		if (is_lasting(IsA(lfirst(cell), List) ? makeRangeVarFromNameList(lfirst(cell))
											   : lfirst(cell),
					   temporary))
			return true;
	}
	return false;
}

static bool
drops_relations(const DropStmt *drop)
{
	return drop->removeType == OBJECT_TABLE || drop->removeType == OBJECT_VIEW ||
		   drop->removeType == OBJECT_INDEX || drop->removeType == OBJECT_SEQUENCE;
}

/* Its query has an executor of its own. */
static void
check_inner_query(const char *command, const Node *query)
{
	const Query *analyzed = IsA(query, Query) ? (const Query *) query : NULL;
	const WithClause *with =
		IsA(query, SelectStmt) ? ((const SelectStmt *) query)->withClause : NULL;
	bool writes = analyzed != NULL
					  ? analyzed->commandType != CMD_SELECT || analyzed->hasModifyingCTE
					  : !IsA(query, SelectStmt);
	ListCell *cell;

	foreach (cell, with != NULL ? with->ctes : NIL)
		writes |= !IsA(lfirst_node(CommonTableExpr, cell)->ctequery, SelectStmt);
	if (writes)
		refuse_command(psprintf("the query within %s", command), "Make it a statement of its own");
}

/* A command that is not listed here is taken to change something. */
static bool
changes_nothing_lasting(const Node *command, const List *temporary)
{
	switch (nodeTag(command))
	{
		case T_CheckPointStmt:
		case T_ClosePortalStmt:
		case T_ConstraintsSetStmt:
		case T_DeallocateStmt:
		case T_DeclareCursorStmt:
		case T_DiscardStmt:
		case T_ExplainStmt:
		case T_FetchStmt:
		case T_ListenStmt:
		case T_LoadStmt:
		case T_LockStmt:
		case T_NotifyStmt:
		case T_PrepareStmt:
		case T_UnlistenStmt:
		case T_VacuumStmt:
		case T_VariableSetStmt:
		case T_VariableShowStmt:
			return true;
		case T_CopyStmt:
			return !((const CopyStmt *) command)->is_from ||
				   !is_lasting(((const CopyStmt *) command)->relation, temporary);
		case T_IndexStmt:
			return !is_lasting(((const IndexStmt *) command)->relation, temporary);
		case T_AlterTableStmt:
			return !is_lasting(((const AlterTableStmt *) command)->relation, temporary);
		case T_TruncateStmt:
			return !any_is_lasting(((const TruncateStmt *) command)->relations, temporary);
		case T_DropStmt:
			return drops_relations((const DropStmt *) command) &&
				   !any_is_lasting(((const DropStmt *) command)->objects, temporary);
		default:
			return temporary_made_by(command) != NULL;
	}
}

static const char *
remedy_for(const Node *command)
{
	if (IsA(command, TruncateStmt))
		return "Use DELETE";
	if (IsA(command, CopyStmt))
		return "Copy into a temporary table and insert from that";
	if (IsA(command, CallStmt) || IsA(command, DoStmt) || IsA(command, ExecuteStmt))
		return "Write its statements in the SQL itself";
	return "Run it before the backfill or in on_success";
}

void
unseen_check_command(const Node *command, const List *temporary)
{
	const char *name = CreateCommandName(unconstify(Node *, command));

	if (!changes_nothing_lasting(command, temporary))
		refuse_command(IsA(command, CopyStmt) ? "COPY FROM" : name, remedy_for(command));
	if (IsA(command, CreateTableAsStmt))
		check_inner_query(name, ((const CreateTableAsStmt *) command)->query);
	else if (IsA(command, ExplainStmt))
		check_inner_query(name, ((const ExplainStmt *) command)->query);
	else if (IsA(command, CopyStmt) && ((const CopyStmt *) command)->query != NULL)
		check_inner_query(name, ((const CopyStmt *) command)->query);
}

int
event_of_command(CmdType command)
{
	return command == CMD_INSERT   ? TRIGGER_TYPE_INSERT
		   : command == CMD_UPDATE ? TRIGGER_TYPE_UPDATE
		   : command == CMD_DELETE ? TRIGGER_TYPE_DELETE
								   : 0;
}

static void
add_assigned(TableWrite *write, const List *targets)
{
	ListCell *cell;

	foreach (cell, targets)
	{
		const TargetEntry *target = lfirst(cell);

		if (!target->resjunk)
			write->assigned = bms_add_member(write->assigned, target->resno);
	}
}

static TableWrite *
write_of(const Query *query)
{
	const RangeTblEntry *entry = rt_fetch(query->resultRelation, query->rtable);
	TableWrite *write = palloc(sizeof(TableWrite));
	ListCell *cell;

	*write = (TableWrite){entry->relid, entry->inh || entry->relkind == RELKIND_PARTITIONED_TABLE,
						  event_of_command(query->commandType)};
	if (query->commandType == CMD_UPDATE)
		add_assigned(write, query->targetList);
	if (query->onConflict != NULL && query->onConflict->action == ONCONFLICT_UPDATE)
	{
		write->events |= TRIGGER_TYPE_UPDATE;
		add_assigned(write, query->onConflict->onConflictSet);
	}
	foreach (cell, query->mergeActionList)
	{
		const MergeAction *action = lfirst(cell);

		write->events |= event_of_command(action->commandType);
		if (action->commandType == CMD_UPDATE)
			add_assigned(write, action->targetList);
	}
	return write;
}

List *
table_writes_of(const Query *query)
{
	List *writes = query->resultRelation > 0 ? list_make1(write_of(query)) : NIL;
	ListCell *cell;

	foreach (cell, query->cteList)
	{
		const Query *part = castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery);

		if (part->resultRelation > 0)
			writes = lappend(writes, write_of(part));
	}
	return writes;
}

void
unseen_check_child(Oid relid)
{
	if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
		refuse_table("foreign table", relid, "Its rows are not stored in this database.",
					 "Write a local table");
}

static bool
has_transition_tables(const TriggerDesc *triggers, int events)
{
	return triggers != NULL && ((TRIGGER_FOR_INSERT(events) && triggers->trig_insert_new_table) ||
								(TRIGGER_FOR_DELETE(events) && triggers->trig_delete_old_table) ||
								(TRIGGER_FOR_UPDATE(events) && (triggers->trig_update_old_table ||
																triggers->trig_update_new_table)));
}

static void
check_write(const TableWrite *write)
{
	Relation relation = relation_open(write->relid, NoLock);
	char kind = relation->rd_rel->relkind;
	bool shares_children = kind == RELKIND_RELATION && write->has_children &&
						   !RelationUsesLocalBuffers(relation) &&
						   has_transition_tables(relation->trigdesc, write->events);

	relation_close(relation, NoLock);
	unseen_check_child(write->relid);

	/* The rewriter has replaced any other view with its table. */
	if (kind == RELKIND_VIEW)
		refuse_table("view", write->relid, "It is written by an INSTEAD OF trigger.",
					 "Write its tables");

	/* The executor fills one set of transition tables, which the trigger needs as the parent's. */
	if (shares_children && find_inheritance_children(write->relid, NoLock) != NIL)
		refuse_table("table", write->relid,
					 "It has both inheritance children and a trigger with a transition table.",
					 "Write each table with ONLY");
}

static bool
has_modifying_node(const PlannedStmt *plan, Oid relid)
{
	ListCell *cell;

	foreach (cell, lcons(plan->planTree, list_copy(plan->subplans)))
	{
		const ModifyTable *node = lfirst(cell);

		if (node != NULL && IsA(node, ModifyTable) &&
			rt_fetch(node->nominalRelation, plan->rtable)->relid == relid)
			return true;
	}
	return false;
}

void
unseen_check_query(const Query *query, const PlannedStmt *plan, const List *temporary)
{
	ListCell *cell;

	if (query->commandType == CMD_UTILITY)
		unseen_check_command(query->utilityStmt, temporary);
	foreach (cell, table_writes_of(query))
	{
		const TableWrite *write = lfirst(cell);

		check_write(write);
		if (plan != NULL && !has_modifying_node(plan, write->relid))
			refuse_table("table", write->relid,
						 "Another extension writes its rows, as Citus and TimescaleDB do.",
						 "Write a plain table");
	}
}
