/*
 * logging.h
 *		log_statement and log_min_duration_statement, for the statements and checks of a run.
 */
#ifndef BACKFILL_LOGGING_H
#define BACKFILL_LOGGING_H

#include "statement/execution.h"

/* As execution_run, for a request that has its markers' values in bindings.params. */
extern RowCounts execution_run_logged(Execution request, ExecutionBody body, void *arg);

#endif
