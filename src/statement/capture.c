/*
 * capture.c
 *		Collecting the rows that users' top-level statements change.
 *
 * The executor can already keep the old and new rows of a statement, for triggers that have
 * transition tables. We ask that of each ModifyTable node after it has been initialized, so the
 * catalogs are not involved and no other session is affected. The rows are read just before the
 * statement's AFTER triggers fire, and so never include what triggers and foreign keys write.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "statement/capture.h"
#include "statement/transition_rows.h"
#include "statement/unseen.h"

/* The least that work_mem can be set to. */
#define LEAST_KILOBYTES 64

/* A ModifyTable node whose rows have yet to be read. In a group, this outlives the node. */
typedef struct Writer
{
	const QueryDesc *query; /* NULL in a group */
	ModifyTableState *node; /* until it has run */
	List *transitions;      /* of Transitions *: the target's, and then some of its children's */

	ExecProcNodeMtd next_input; /* of the node's input, if next_watched_input has replaced it */
	Transitions **by_child;     /* of an inheritance parent: for each result relation, or NULL */
} Writer;

typedef struct Capture
{
	const RowReceiver *receiver;
	MemoryContext context;
	SubTransactionId subtransaction;
	List *writers;
	int requests; /* by those writers */
} Capture;

static Capture *current = NULL;

/* Users' SQL may itself call backfill_dry_run, whose writes are rolled back. */
static bool
is_capturing(void)
{
	return current != NULL && current->subtransaction == GetCurrentSubTransactionId();
}

/*
 * A tuplestore's limit is fixed when it is made, before we know how many tables will follow. The
 * shares 1, 1/4, 1/9 and so on add up to less than twice work_mem, until they reach the least.
 */
int
capture_memory_share(int n)
{
	return Max(work_mem / (n + 1) / (n + 1), LEAST_KILOBYTES);
}

void
capture_check(const List *queries, const List *plans)
{
	const ListCell *query;
	const ListCell *plan;

	if (!is_capturing())
		return;
	forboth (query, queries, plan, plans)
		unseen_check_query(lfirst(query), lfirst(plan), NIL);
}

static List *
modifying_nodes(const QueryDesc *query)
{
	List *nodes = list_copy(query->estate->es_auxmodifytables);

	if (IsA(query->planstate, ModifyTableState))
		nodes = list_append_unique_ptr(nodes, query->planstate);
	return nodes;
}

/* The table of the old row that an input row stands for. NULL if a MERGE has found none. */
static ResultRelInfo *
table_of_input(ModifyTableState *node, TupleTableSlot *input)
{
	bool isnull;
	Datum relid;

	if (!AttributeNumberIsValid(node->mt_resultOidAttno))
		return node->resultRelInfo;
	relid = ExecGetJunkAttribute(input, node->mt_resultOidAttno, &isnull);
	return isnull ? NULL : ExecLookupResultRelByOid(node, DatumGetObjectId(relid), false, false);
}

/*
 * In its parent's transition tables, a child's row would lose the child's own columns and the place
 * to which an undo must return it. So each child gets tables of its own when its first row arrives.
 */
static void
switch_to_child(Writer *writer, ResultRelInfo *child)
{
	Transitions *transitions = linitial(writer->transitions);

	if (child != NULL && RelationGetRelid(child->ri_RelationDesc) != transitions->relid)
	{
		Transitions **own = &writer->by_child[child - writer->node->resultRelInfo];

		if (*own == NULL)
		{
			MemoryContext previous = MemoryContextSwitchTo(current->context);
			int share = capture_memory_share(list_length(writer->transitions) - 1);

			*own = transitions_request_for_child(writer->node, child, ++current->requests, share);
			writer->transitions = lappend(writer->transitions, *own);
			MemoryContextSwitchTo(previous);
		}
		transitions = *own;
	}
	writer->node->mt_transition_capture = transitions->state;
}

static Writer *
writer_fed_by(const PlanState *input)
{
	ListCell *cell;

	foreach (cell, current->writers)
	{
		Writer *writer = lfirst(cell);

		if (writer->node != NULL && outerPlanState(writer->node) == input)
			return writer;
	}
	elog(ERROR, "a plan node feeds no captured statement");
}

/*
 * When MERGE routes a new row to a partition, the server notes that row for the transition table,
 * and would go on to store it in place of every row that is updated later. So forget it in between.
 */
static TupleTableSlot *
next_watched_input(PlanState *input)
{
	Writer *writer = writer_fed_by(input);
	TupleTableSlot *row = writer->next_input(input);

	writer->node->mt_transition_capture->tcs_original_insert_tuple = NULL;
	if (writer->by_child != NULL)
		switch_to_child(writer, TupIsNull(row) ? NULL : table_of_input(writer->node, row));
	return row;
}

static void
add_writer(const QueryDesc *query, ModifyTableState *node)
{
	MemoryContext previous = MemoryContextSwitchTo(current->context);
	Writer *writer = palloc0(sizeof(Writer));
	Relation target = node->rootResultRelInfo->ri_RelationDesc;
	bool is_partitioned = target->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;

	if ((query->estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS) == 0)
		writer->query = query;
	writer->node = node;
	writer->transitions = list_make1(transitions_request(node, ++current->requests));
	if (!is_partitioned && (node->mt_nrels > 1 || node->resultRelInfo->ri_RelationDesc != target))
		writer->by_child = palloc0(node->mt_nrels * sizeof(Transitions *));
	if (writer->by_child != NULL || (is_partitioned && node->operation == CMD_MERGE))
	{
		writer->next_input = outerPlanState(node)->ExecProcNodeReal;
		ExecSetExecProcNode(outerPlanState(node), next_watched_input);
	}
	current->writers = lappend(current->writers, writer);
	MemoryContextSwitchTo(previous);
}

static void
check_child(const ResultRelInfo *child)
{
	if (child->ri_FdwRoutine != NULL)
		unseen_check_child(RelationGetRelid(child->ri_RelationDesc));
}

void
capture_query(QueryDesc *query)
{
	ListCell *cell;

	if (!is_capturing())
		return;
	foreach (cell, modifying_nodes(query))
	{
		ModifyTableState *node = lfirst_node(ModifyTableState, cell);

		for (int i = 0; i < node->mt_nrels; i++)
			check_child(&node->resultRelInfo[i]);
		if (!RelationUsesLocalBuffers(node->rootResultRelInfo->ri_RelationDesc))
			add_writer(query, node);
	}
}

static void
read_writers(const QueryDesc *query)
{
	List *ended = NIL;
	ListCell *cell;

	foreach (cell, current->writers)
	{
		const Writer *writer = lfirst(cell);

		if (writer->query == query)
		{
			ended = list_concat(ended, writer->transitions);
			current->writers = foreach_delete_current(current->writers, cell);
		}
	}
	if (ended != NIL)
		transitions_read(ended, current->receiver);
	if (current->writers == NIL)
		current->requests = 0;
}

/* ExecutorFinish would do this, but then fires the AFTER triggers without a pause. */
static void
finish_modifying_ctes(EState *estate)
{
	MemoryContext previous = MemoryContextSwitchTo(estate->es_query_cxt);
	ListCell *cell;

	estate->es_direction = ForwardScanDirection;
	foreach (cell, estate->es_auxmodifytables)
	{
		const TupleTableSlot *row;

		do
		{
			ResetPerTupleExprContext(estate);
			row = ExecProcNode(lfirst(cell));
		} while (!TupIsNull(row));
	}
	MemoryContextSwitchTo(previous);
}

void
capture_query_end(QueryDesc *query)
{
	ListCell *cell;

	if (!is_capturing())
		return;
	finish_modifying_ctes(query->estate);
	foreach (cell, query->estate->es_tuple_routing_result_relations)
		check_child(lfirst(cell));
	foreach (cell, current->writers)
	{
		Writer *writer = lfirst(cell);

		if (writer->node == NULL || writer->node->ps.state != query->estate)
			continue;
		transitions_leave_node(linitial(writer->transitions), writer->node);
		writer->node = NULL;
	}
	read_writers(query);
}

void
capture_group_end(void)
{
	if (is_capturing())
		read_writers(NULL);
}

RowCounts
capture_script(Script *script, const RunValues *values, const RowReceiver *receiver)
{
	Capture capture = {.receiver = receiver, .subtransaction = GetCurrentSubTransactionId()};
	Capture *outer = current;
	RowCounts counts = {0};

	capture.context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill capture", ALLOCSET_SMALL_SIZES);
	current = &capture;
	PG_TRY();
	{
		counts = script_execute(script, values);
	}
	PG_FINALLY();
	{
		current = outer;
	}
	PG_END_TRY();
	Assert(capture.writers == NIL);
	MemoryContextDelete(capture.context);
	return counts;
}
