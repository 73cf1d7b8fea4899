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
#include "utils/memutils.h"
#include "utils/rel.h"

#include "statement/capture.h"
#include "statement/transition_rows.h"

/* A ModifyTable node whose rows have yet to be read. In a group, this outlives the node. */
typedef struct Writer
{
	const QueryDesc *query; /* NULL in a group */
	Transitions transitions;
	PlanState *input; /* set while its function is replaced by next_merge_input */
	ExecProcNodeMtd next_input;
} Writer;

typedef struct Capture
{
	const RowReceiver *receiver;
	MemoryContext context;
	SubTransactionId subtransaction;
	List *writers;
	int statements;
} Capture;

static Capture *current = NULL;

/* Users' SQL may itself call backfill_dry_run, whose writes are rolled back. */
static bool
is_capturing(void)
{
	return current != NULL && current->subtransaction == GetCurrentSubTransactionId();
}

static List *
modifying_nodes(const QueryDesc *query)
{
	List *nodes = list_copy(query->estate->es_auxmodifytables);

	if (IsA(query->planstate, ModifyTableState))
		nodes = list_append_unique_ptr(nodes, query->planstate);
	return nodes;
}

/*
 * When MERGE routes a new row to a partition, the server notes that row for the transition table,
 * and would go on to store it in place of every row that is updated later. So forget it in between.
 */
static TupleTableSlot *
next_merge_input(PlanState *input)
{
	ListCell *cell;

	foreach (cell, current->writers)
	{
		const Writer *writer = lfirst(cell);

		if (writer->input == input)
		{
			writer->transitions.state->tcs_original_insert_tuple = NULL;
			return writer->next_input(input);
		}
	}
	elog(ERROR, "the input of MERGE belongs to no captured statement");
}

static void
add_writer(const QueryDesc *query, ModifyTableState *node)
{
	MemoryContext previous = MemoryContextSwitchTo(current->context);
	Writer *writer = palloc0(sizeof(Writer));

	if ((query->estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS) == 0)
		writer->query = query;
	writer->transitions = transitions_request(node, list_length(current->writers));
	if (node->operation == CMD_MERGE && node->mt_partition_tuple_routing != NULL)
	{
		writer->input = outerPlanState(node);
		writer->next_input = writer->input->ExecProcNodeReal;
		ExecSetExecProcNode(writer->input, next_merge_input);
	}
	current->writers = lappend(current->writers, writer);
	MemoryContextSwitchTo(previous);
}

void
capture_query(QueryDesc *query)
{
	ListCell *cell;

	if (!is_capturing())
		return;
	foreach (cell, modifying_nodes(query))
	{
		ModifyTableState *node = lfirst(cell);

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
		Writer *writer = lfirst(cell);

		if (writer->query == query)
		{
			ended = lappend(ended, &writer->transitions);
			current->writers = foreach_delete_current(current->writers, cell);
		}
	}
	if (ended != NIL)
		transitions_read(ended, current->receiver, ++current->statements);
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
	foreach (cell, current->writers)
	{
		Writer *writer = lfirst(cell);

		if (writer->transitions.node == NULL ||
			writer->transitions.node->ps.state != query->estate)
			continue;
		transitions_leave_node(&writer->transitions);
		writer->input = NULL;
	}
	read_writers(query);
}

void
capture_group_end(EState *estate)
{
	if (is_capturing())
		read_writers(NULL);
}

void
capture_command(Node *command)
{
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
