/*
 * prepared.h
 *		The queries of one statement, analysed once and found again by their text.
 */
#ifndef BACKFILL_PREPARED_H
#define BACKFILL_PREPARED_H

#include "statement/plan_choice.h"
#include "statement/sql_text.h"

/* What a query may refer to, besides tables. */
typedef struct Bindings
{
	ParamListInfo params;          /* the markers, and then values found in the source */
	QueryEnvironment *environment; /* NULL until the source is stored */
	EphemeralNamedRelation rows;   /* the stored source, in that environment */
} Bindings;

typedef struct Prepared
{
	MemoryContext context;
	SqlText *sql;
	CachedPlanSource *source;
	PlanHistory history;
	MemoryContextCallback on_delete;

	/* What the analysis went by. */
	int marker_count;
	int param_count;  /* the markers included */
	Oid *param_types; /* of the parameters after the markers */
	TupleDesc row_type;
	double row_count;
	bool for_one_run;
	uint64 run;
} Prepared;

typedef struct PreparedSet
{
	MemoryContext context; /* deleting it frees the plans too */
	List *queries;         /* of Prepared */
	uint64 run;
} PreparedSet;

/* Markers have new values. What prepared_get returned before may be gone. */
extern void prepared_start_run(PreparedSet *set);
extern Prepared *prepared_get(PreparedSet *set, const SqlText *sql, const Bindings *bindings);

/* Bring source->query_list and source->resultDesc up to date, and lock the query's tables. */
extern void prepared_refresh(Prepared *prepared, const Bindings *bindings);

/* Analyse a query without keeping it, or applying rules and views. */
extern Query *analyze_once(const SqlText *sql, const Bindings *bindings);

#endif
