/*
 * server_log.c
 *		Lines for the server's log, held back until the transaction that they tell of has committed.
 *
 * RAISE LOG would tell of a finish that is then rolled back. It would also reach the client of
 * whichever connection does the bookkeeping, and add that connection's statement to the line.
 */
#include "postgres.h"

#include "access/xact.h"
#include "fmgr.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

PG_FUNCTION_INFO_V1(backfill_log_at_commit);

#define SQLSTATE_LENGTH 5

typedef struct Line
{
	SubTransactionId subtransaction;
	int sqlstate;
	char *text;
} Line;

static List *lines = NIL; /* in TopTransactionContext */

static void
at_transaction_event(XactEvent event, void *unused)
{
	const List *due = event == XACT_EVENT_COMMIT ? lines : NIL;
	ListCell *cell;

	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		lines = NIL;
	foreach (cell, due)
	{
		const Line *line = lfirst(cell);

		ereport(LOG_SERVER_ONLY, errcode(line->sqlstate), errmsg_internal("%s", line->text),
				errhidestmt(true), errhidecontext(true));
	}
}

/* Ids are given out in order, so a line with this one or a later one was added within it. */
static void
at_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *unused)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && lines != NIL &&
		   ((const Line *) llast(lines))->subtransaction >= own)
		lines = list_delete_last(lines);
}

Datum
backfill_log_at_commit(PG_FUNCTION_ARGS)
{
	static bool is_listening = false;
	const char *code = text_to_cstring(PG_GETARG_TEXT_PP(0));
	MemoryContext caller;
	Line *line;

	if (strlen(code) != SQLSTATE_LENGTH)
		elog(ERROR, "\"%s\" is not a SQLSTATE", code);
	if (!is_listening)
	{
		RegisterXactCallback(at_transaction_event, NULL);
		RegisterSubXactCallback(at_subtransaction_event, NULL);
		is_listening = true;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	line = palloc(sizeof(Line));
	*line = (Line){.subtransaction = GetCurrentSubTransactionId(),
				   .sqlstate = MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]),
				   .text = text_to_cstring(PG_GETARG_TEXT_PP(1))};
	lines = lappend(lines, line);
	MemoryContextSwitchTo(caller);
	PG_RETURN_VOID();
}
