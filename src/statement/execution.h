/*
 * execution.h
 *		Running the queries that one statement becomes, and counting the rows that they write.
 */
#ifndef BACKFILL_EXECUTION_H
#define BACKFILL_EXECUTION_H

#include "executor/tuptable.h"
#include "tcop/cmdtag.h"

#include "statement/parse.h"
#include "statement/prepared.h"
#include "statement/snapshot.h"

/* What a statement keeps from run to run. It starts zeroed, but for its first two members. */
typedef struct KeptStatement
{
	const Statement *statement;
	PreparedSet prepared;
	struct Shape *shape; /* of a MERGE or a REPLACE */
} KeptStatement;

/* In the current memory context, where its plans will be too. */
extern KeptStatement *statement_keep(const Statement *statement);

/* One statement in one run. */
typedef struct Execution
{
	const Statement *statement;
	KeptStatement *kept;
	const RunValues *values;
	bool skip_unchanged;
	Bindings bindings;
	SnapshotMark snapshot; /* of the active snapshot */
	bool in_group;
	bool has_effects;         /* a step has run that must not run twice */
	bool must_start_over;     /* the group's snapshot is stale, and further steps do nothing */
	bool updates_on_conflict; /* the step at hand is an INSERT with ON CONFLICT DO UPDATE */
	RowCounts counts;
	AnalyzedStatement *analyzed; /* if set, steps are added to it instead of being run */
} Execution;

typedef void (*RowCallback)(TupleTableSlot *row, void *arg);

typedef struct Step
{
	StepKind kind;
	const SqlText *sql;
	bool joins_source;  /* it joins the target with the stored source on keys */
	bool has_no_effect; /* it could run twice, and nobody would know */
	RowCallback on_row; /* or NULL, to discard what it returns */
	void *arg;
	Probing probing;
	bool is_serial; /* on_row calls users' functions, which may not be safe in parallel mode */

	/* If given, this is set in place of running a plan that is too wide; on_row sets it to stop. */
	bool *is_too_wide;
} Step;

typedef void (*ExecutionBody)(Execution *execution, void *arg);

/*
 * Execute a statement by calling the body, which executes its steps. Of the request, only "kept",
 * "values", "skip_unchanged" and "analyzed" are set, and "bindings.params" if the caller has the
 * markers' values at hand. markers_bind must have been called. The body is called again if its
 * group locked a table too late, and had not yet done anything.
 */
extern RowCounts execution_run(Execution request, ExecutionBody body, void *arg);

/* Execute a utility command, with a snapshot only if the caller has pushed one. */
extern QueryCompletion execute_command(const PlannedStmt *plan, const SqlText *sql,
									   ParamListInfo params);

/* Returns the number of rows processed, or when only analysing the planner's estimate. */
extern uint64 execute_step(Execution *execution, Step step);

/* Execute the statement as the user wrote it. */
extern uint64 execute_as_written(Execution *execution, RowCallback on_row, void *arg);

/*
 * The steps of a group act as one statement: they share a snapshot, so that none sees what another
 * wrote, and AFTER triggers and foreign keys wait for the last of them.
 */
extern void execution_begin_group(Execution *execution);
extern void execution_end_group(Execution *execution);

/* The stored source of the step that is running, or NULL. */
extern EphemeralNamedRelation execution_current_rows(void);

/* Add a parameter for later steps, and return its number. Without a value it stays unknown. */
extern int execution_bind(Execution *execution, Oid type, const NullableDatum *value);

#endif
