/*
 * transition_rows.c
 *		Having the executor fill transition tables for a table that has no such trigger.
 *
 * The tables are private to trigger.c, which shows them only to a trigger function. So we fire a
 * trigger that exists only in memory, at a query level of its own. In the statement's own queue it
 * would not be reliable: a cascading foreign key cancels the statement triggers that are queued,
 * and a MERGE that moves rows between partitions fires none for the deletes and inserts that it
 * makes.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "compat.h"
#include "statement/source_rows.h"
#include "statement/transition_rows.h"
#include "store/identity.h"

/* Any OID but InvalidOid will do: the server only compares it with what we give it. */
#define STAND_IN_OID 1

/* The transition tables of one kind of write. Either may be NULL. */
typedef struct Stores
{
	Tuplestorestate *old;
	Tuplestorestate *new;
} Stores;

typedef struct Reader
{
	const RowReceiver *receiver;
	CommandId command;
	List *seen; /* the stores that have been read */
	EState *estate;
	ResultRelInfo *table;
	TupleTableSlot *old;
	TupleTableSlot *new;
	ModifyTableState *router; /* if generated values must be computed */
} Reader;

/*
 * The server finds transition tables by an OID. If the table's own triggers have asked for some, we
 * must share those. Otherwise a number that is no user table's OID gets us tables of our own.
 */
static TransitionCaptureState *
request(const TransitionCaptureState *existing, Oid relid, int number, CmdType command)
{
	TriggerDesc wanted = {.trig_insert_new_table = true,
						  .trig_update_old_table = true,
						  .trig_update_new_table = true,
						  .trig_delete_old_table = true};

	return MakeTransitionCaptureState(&wanted, existing != NULL ? relid : (Oid) number, command);
}

Transitions *
transitions_request(ModifyTableState *node, int number)
{
	Transitions *transitions = palloc(sizeof(Transitions));
	Oid relid = RelationGetRelid(node->rootResultRelInfo->ri_RelationDesc);

	node->mt_transition_capture =
		request(node->mt_transition_capture, relid, number, node->operation);
	if (((ModifyTable *) node->ps.plan)->onConflictAction == ONCONFLICT_UPDATE)
		node->mt_oc_transition_capture =
			request(node->mt_oc_transition_capture, relid, number, CMD_UPDATE);
	*transitions = (Transitions){.relid = relid,
								 .target = relid,
								 .command = node->ps.state->es_snapshot->curcid,
								 .state = node->mt_transition_capture,
								 .conflict_state = node->mt_oc_transition_capture};
	return transitions;
}

Transitions *
transitions_request_for_child(const ModifyTableState *node, ResultRelInfo *child, int number,
							  int kilobytes)
{
	Transitions *transitions = palloc(sizeof(Transitions));
	int level = NewGUCNestLevel();

	/* The server gives each transition table what work_mem is when it makes the table. */
	settings_pin("work_mem", psprintf("%d", kilobytes));

	/* Keep the server from converting its rows to the parent's type. */
	child->ri_ChildToRootMap = NULL;
	child->ri_ChildToRootMapValid = true;
	*transitions =
		(Transitions){.relid = RelationGetRelid(child->ri_RelationDesc),
					  .target = RelationGetRelid(node->rootResultRelInfo->ri_RelationDesc),
					  .command = node->ps.state->es_snapshot->curcid,
					  .state = request(NULL, InvalidOid, number, node->operation)};
	AtEOXact_GUC(false, level);
	return transitions;
}

/*
 * If a row is routed to a partition whose columns are laid out differently, the server stores it in
 * the transition table as it was before routing, when its generated columns were not yet computed.
 */
static bool
hides_generated_values(ResultRelInfo *partition)
{
	const TupleConstr *constraints = RelationGetDescr(partition->ri_RelationDesc)->constr;

	return partition->ri_PartitionTupleSlot != NULL && constraints != NULL &&
		   constraints->has_generated_stored;
}

void
transitions_leave_node(Transitions *transitions, const ModifyTableState *node)
{
	ListCell *cell;

	if (node->mt_partition_tuple_routing == NULL)
		return;
	foreach (cell, node->ps.state->es_tuple_routing_result_relations)
		transitions->lacks_generated |= hides_generated_values(lfirst(cell));

	/* An UPDATE or a MERGE also routes rows to the partitions that it scans. */
	for (int i = 0; i < node->mt_nrels; i++)
		transitions->lacks_generated |= hides_generated_values(&node->resultRelInfo[i]);
}

static ModifyTableState *
begin_routing(const Reader *reader)
{
	ModifyTableState *router = makeNode(ModifyTableState);

	router->ps.state = reader->estate;
	router->operation = CMD_INSERT;
	router->resultRelInfo = reader->table;
	router->rootResultRelInfo = reader->table;
	router->mt_partition_tuple_routing =
		ExecSetupPartitionTupleRouting(reader->estate, reader->table->ri_RelationDesc);
	router->mt_root_tuple_slot =
		ExecInitExtraTupleSlot(reader->estate, reader->new->tts_tupleDescriptor, &TTSOpsVirtual);
	return router;
}

/* Each partition may have expressions of its own. They are immutable, so they give the same. */
static TupleTableSlot *
with_generated_values(const Reader *reader, TupleTableSlot *row)
{
	ModifyTableState *router = reader->router;
	ResultRelInfo *partition = ExecFindPartition(
		router, reader->table, router->mt_partition_tuple_routing, row, reader->estate);

	if (!hides_generated_values(partition))
		return row;
	row = execute_attr_map_slot(compat_root_to_child_map(partition, reader->estate)->attrMap, row,
								partition->ri_PartitionTupleSlot);
	ExecComputeStoredGenerated(partition, reader->estate, row, CMD_INSERT);
	return execute_attr_map_slot(ExecGetChildToRootMap(partition)->attrMap, row,
								 router->mt_root_tuple_slot);
}

static Datum
note_stores(PG_FUNCTION_ARGS)
{
	const TriggerData *data = (TriggerData *) fcinfo->context;

	*(Stores *) fcinfo->flinfo->fn_extra = (Stores){data->tg_oldtable, data->tg_newtable};
	return PointerGetDatum(NULL);
}

/*
 * The server adds no more rows to tables that a trigger has seen. If they are shared, and a foreign
 * key then cascades to this very table, its statement triggers fire once more for those rows.
 */
static Stores
find_stores(const Reader *reader, TransitionCaptureState *state, CmdType command)
{
	Stores stores = {0};
	Trigger trigger = {.tgoid = STAND_IN_OID,
					   .tgname = "backfill",
					   .tgfoid = STAND_IN_OID,
					   .tgtype = TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE,
					   .tgenabled = TRIGGER_FIRES_ALWAYS,
					   .tgoldtable = command != CMD_INSERT ? "old" : NULL,
					   .tgnewtable = command != CMD_DELETE ? "new" : NULL};
	TriggerDesc triggers = {.triggers = &trigger,
							.numtriggers = 1,
							.trig_insert_after_statement = true,
							.trig_update_after_statement = true,
							.trig_delete_after_statement = true};
	FmgrInfo function = {.fn_addr = note_stores,
						 .fn_oid = STAND_IN_OID,
						 .fn_stats = TRACK_FUNC_ALL, /* which means never to track it */
						 .fn_extra = &stores};

	reader->table->ri_TrigDesc = &triggers;
	reader->table->ri_TrigFunctions = &function;
	AfterTriggerBeginQuery();
	if (command == CMD_INSERT)
		ExecASInsertTriggers(reader->estate, reader->table, state);
	else if (command == CMD_UPDATE)
		ExecASUpdateTriggers(reader->estate, reader->table, state);
	else
		ExecASDeleteTriggers(reader->estate, reader->table, state);
	AfterTriggerEndQuery(reader->estate);
	reader->table->ri_TrigDesc = NULL;
	reader->table->ri_TrigFunctions = NULL;
	if ((trigger.tgoldtable && !stores.old) || (trigger.tgnewtable && !stores.new))
		elog(ERROR, "the server did not show the transition tables");
	return stores;
}

static TupleTableSlot *
next_row(Tuplestorestate *store, TupleTableSlot *slot)
{
	if (store == NULL)
		return NULL;
	if (tuplestore_gettupleslot(store, true, false, slot))
		return slot;
	tuplestore_select_read_pointer(store, 0);
	return NULL;
}

static void
pass_on(const Reader *reader, Stores stores)
{
	/* The table's own triggers may read the same stores, so their first read pointers must stay. */
	if (stores.old != NULL)
		source_rows_rewind(stores.old);
	if (stores.new != NULL)
		source_rows_rewind(stores.new);
	for (;;)
	{
		TupleTableSlot *old = next_row(stores.old, reader->old);
		TupleTableSlot *new = next_row(stores.new, reader->new);

		CHECK_FOR_INTERRUPTS();
		if (old == NULL && new == NULL)
			break;
		if (new != NULL && reader->router != NULL)
			new = with_generated_values(reader, new);
		reader->receiver->receive(reader->receiver->arg, old, new);
		ResetPerTupleExprContext(reader->estate);
	}
}

/* Nodes that write the same table may share their stores, which must be read only once. */
static void
read_command(Reader *reader, TransitionCaptureState *state, CmdType command)
{
	Stores stores = find_stores(reader, state, command);
	Tuplestorestate *first = stores.old != NULL ? stores.old : stores.new;

	if (list_member_ptr(reader->seen, first))
		return;
	reader->seen = lappend(reader->seen, first);

	/* A trigger can keep a row from entering the partition to which it is moving. */
	if (command == CMD_UPDATE &&
		tuplestore_tuple_count(stores.old) != tuplestore_tuple_count(stores.new))
	{
		pass_on(reader, (Stores){.old = stores.old});
		pass_on(reader, (Stores){.new = stores.new});
	}
	else
		pass_on(reader, stores);
}

static bool
any_lacks_generated(const List *list, Oid relid)
{
	ListCell *cell;

	foreach (cell, list)
	{
		const Transitions *transitions = lfirst(cell);

		if (transitions->relid == relid && transitions->lacks_generated)
			return true;
	}
	return false;
}

static void
begin_table(Reader *reader, Oid relid, bool lacks_generated)
{
	TupleDesc type;

	reader->table = ExecGetTriggerResultRel(reader->estate, relid, NULL);
	type = RelationGetDescr(reader->table->ri_RelationDesc);
	reader->old = ExecInitExtraTupleSlot(reader->estate, type, &TTSOpsMinimalTuple);
	reader->new = ExecInitExtraTupleSlot(reader->estate, type, &TTSOpsMinimalTuple);
	reader->router = lacks_generated ? begin_routing(reader) : NULL;
	reader->receiver->begin_table(reader->receiver->arg, reader->table->ri_RelationDesc,
								  reader->command);
}

static void
end_table(const Reader *reader)
{
	if (reader->router == NULL)
		return;
	ExecCleanupTupleRouting(reader->router, reader->router->mt_partition_tuple_routing);

	/* The server searches this list for a trigger's table, and those in it are now closed. */
	reader->estate->es_tuple_routing_result_relations = NIL;
}

static void
read_transitions(Reader *reader, const Transitions *transitions, bool lacks_generated)
{
	TransitionCaptureState *state = transitions->state;

	/* A lasting table may have a temporary child. */
	if (get_rel_persistence(transitions->relid) != RELPERSISTENCE_TEMP)
	{
		begin_table(reader, transitions->relid, lacks_generated);
		if (state->tcs_delete_old_table)
			read_command(reader, state, CMD_DELETE);
		if (state->tcs_update_old_table)
			read_command(reader, state, CMD_UPDATE);
		if (transitions->conflict_state != NULL)
			read_command(reader, transitions->conflict_state, CMD_UPDATE);
		end_table(reader);
	}
	if (state->tcs_insert_new_table)
	{
		begin_table(reader, transitions->target, lacks_generated);
		read_command(reader, state, CMD_INSERT);
		end_table(reader);
	}
}

void
transitions_read(List *list, const RowReceiver *receiver)
{
	Reader reader = {.receiver = receiver, .estate = CreateExecutorState()};
	MemoryContext previous = MemoryContextSwitchTo(reader.estate->es_query_cxt);
	ListCell *cell;

	foreach (cell, list)
	{
		const Transitions *transitions = lfirst(cell);

		reader.command = transitions->command;
		read_transitions(&reader, transitions, any_lacks_generated(list, transitions->relid));
	}
	MemoryContextSwitchTo(previous);
	ExecResetTupleTable(reader.estate->es_tupleTable, false);
	ExecCloseResultRelations(reader.estate);
	FreeExecutorState(reader.estate);
}
