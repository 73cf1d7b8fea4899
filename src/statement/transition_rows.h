/*
 * transition_rows.h
 *		Having the executor fill transition tables for a table that has no such trigger.
 */
#ifndef BACKFILL_TRANSITION_ROWS_H
#define BACKFILL_TRANSITION_ROWS_H

#include "commands/trigger.h"

#include "statement/capture.h"

typedef struct Transitions
{
	Oid relid;
	Oid target;        /* where a MERGE inserts: the same, or the inheritance parent */
	CommandId command; /* of the node's snapshot */
	TransitionCaptureState *state;
	TransitionCaptureState *conflict_state; /* of ON CONFLICT DO UPDATE, or NULL */
	bool lacks_generated;                   /* new rows may lack their generated values */
} Transitions;

/* Before the node runs. The nodes that share a queue of AFTER triggers need different numbers. */
extern Transitions *transitions_request(ModifyTableState *node, int number);

/*
 * For the rows of one inheritance child, which go to disk beyond that much memory. The caller gives
 * the node their state while it writes them.
 */
extern Transitions *transitions_request_for_child(const ModifyTableState *node,
												  ResultRelInfo *child, int number, int kilobytes);

/* After the node has run, and before it is shut down. */
extern void transitions_leave_node(Transitions *transitions, const ModifyTableState *node);

/* Pass on the rows of a list of Transitions, before AfterTriggerEndQuery frees them. */
extern void transitions_read(List *list, const RowReceiver *receiver);

#endif
