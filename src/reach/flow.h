/*
 * flow.h
 *		How a statement's rows flow from the tables that it reads to the one that it writes.
 *
 * Views, subqueries and WITH queries are flattened away. What is left are *scans* of tables, values
 * as expressions of the scans' columns, and *facts*: conditions that hold for every row. A Var's
 * varno is the number of its scan. A value about which less is known, such as an aggregate,
 * is a Var with a number of its own.
 */
#ifndef BACKFILL_FLOW_H
#define BACKFILL_FLOW_H

#include "reach/limits.h"
#include "statement/parse.h"

typedef struct Fact
{
	Node *clause;
	Node *sides[2];        /* of a comparison; their types have the same Line */
	int strategy;          /* of the first side to the second, or 0 if it is no comparison */
	int operator_strategy; /* the same, whatever the types */
	bool is_equality;      /* whatever the types */
	bool nulls_match;      /* it may also hold if a side is NULL */
	List *arms;            /* of an OR: lists of Fact, of which one holds */
	List *params;          /* the names of the constants from params in it, as String nodes */
} Fact;

typedef struct TableScan
{
	int number;
	Oid relid;       /* InvalidOid for a table that does not exist yet */
	List *columns;   /* a Var for each, or NULL */
	List *facts;     /* they hold for each of its rows that the result depends on */
	bool is_scalar;  /* it is within a subquery that gives one value */
	bool is_apart;   /* it is below a LIMIT or the like, so its facts lack those further up */
	bool is_limited; /* it is below a LIMIT or an OFFSET */
	Access *access;
} TableScan;

/* What a query or an item of FROM gives. */
typedef struct Rows
{
	List *columns;
	List *facts;
	List *scans; /* those whose rows still matter only if they pass the conditions further up */
} Rows;

/* Old rows that go, or are changed, without regard to a key. */
typedef struct Removal
{
	TableScan *scan;
	const char *what; /* the clause, in words */
	int offset;       /* in text->sql */
	bool is_command;  /* a DELETE or TRUNCATE of its own */
	bool closes_rows; /* an UPDATE that takes rows out of its own condition, as with valid_to */
	bool marks_time;  /* and that writes a time marker's value */
	bool deletes;
	bool is_exact; /* every row that passes the scan's facts goes, whatever other tables hold */
} Removal;

/* One item of SET. */
typedef struct Assignment
{
	Node *value;
	List *mentions; /* as in Flow, those within it */
} Assignment;

/* Rows that a statement adds to a table, or changes there. */
typedef struct RowWrite
{
	Oid relid;
	bool inserts;
	List *changed; /* the numbers of the columns that may get another value */

	/* If the statement could be analysed. */
	const TableScan *target;
	List *values;      /* by column; NULL where not known */
	const List *facts; /* they hold for those values */
	List *assignments; /* of Assignment, unless it inserts */
} RowWrite;

/* One statement. */
typedef struct Flow
{
	const Statement *statement;
	List **made;      /* of MadeTable: what the script has created so far */
	int numbers;      /* the last one that a scan or a value got */
	int budget;       /* of steps, against SQL that would take exponential time */
	List *summaries;  /* of Rows: a Var, as column 0, may be the value of column 1 */
	List *params;     /* met since the last fact was made */
	List *scans;      /* those that read */
	List *accesses;   /* of all kinds */
	List *secured;    /* the OIDs of the tables whose policies have been read */
	bool is_analyzed; /* every part of it */
	bool by_names;    /* analysis is not to be tried */
	bool hides_writes;

	/* The rest is for the guards. */
	List *conditions;    /* lists of Fact: each WHERE, FILTER and the like, wherever it stands */
	List *series;        /* the numbers of the values of generate_series */
	List *arguments;     /* of CALL, and of users' functions */
	bool aggregates;     /* rows are summed up somewhere */
	Bitmapset *measured; /* the scans whose columns are in aggregates */
	char *table;         /* the one that is written, as in Access; or NULL */
	Oid relid;
	Rows *rows;         /* of the last SELECT */
	TableScan *updated; /* of an UPDATE */
	List *source_facts; /* they hold for the rows that are written */
	List *values;       /* of new rows, by column; NULL where not known */
	Access *inserted;
	Access *matched;  /* the old rows that keys or the condition of an UPDATE find */
	List *keys;       /* the numbers of the columns that find them */
	bool accumulates; /* a matched row's new value depends on its old one */
	bool adds_up;     /* and is a sum of it and something else */
	List *removals;   /* of Removal */
	List *writes;     /* of RowWrite */
	List *queries;    /* of Query: the parts that could be analysed, not yet rewritten */

	/* And these are for src/stale/repeatable.c. */
	TableScan *target;
	List *mentions;    /* the value of each reference to a column, also within subqueries */
	List *match_facts; /* of the ON of a MERGE or a REPLACE */
	bool deletes_matches;
} Flow;

/* A table that a script creates. Later statements are analysed as if it existed. */
typedef struct MadeTable
{
	EphemeralNamedRelationData relation;
	Query *content; /* NULL if it is not known */
	bool is_filled;
	bool is_temporary;
} MadeTable;

/* One query, while it is being flattened. */
typedef struct Level
{
	Flow *flow;
	struct Level *parent;
	Query *query;
	Rows **entries;   /* by range table index, once opened */
	Rows *rows;       /* of the join at hand, which gains the scans of subqueries in expressions */
	List *aggregates; /* pairs of an Aggref and its value, which HAVING may name again */
	int set_calls;    /* how many calls of set-returning functions have been met */
} Level;

/* What a query stands for, where it is a part of one of our own statements. */
typedef struct QueryRole
{
	int offset;              /* of that part, in text->sql */
	bool is_by_source;       /* this UPDATE or DELETE is a BY SOURCE clause */
	List *stands_for_update; /* the indexes of this MERGE's actions that are UPDATE SET * */
} QueryRole;

/* analysis.c */
extern Query *flow_analyze(Flow *flow, const SqlText *sql, Node *raw);
extern Node *flow_resolve_marker(Flow *flow, Node *node);
extern MadeTable *flow_made_table(const Flow *flow, const char *name);
extern TableScan *flow_read_unanalyzed(Flow *flow, const SqlText *sql, Node *raw);
extern char *flow_table_name(Oid relid, const RangeVar *name);

/* rows.c */
extern void flow_spend(Flow *flow, int steps);
extern Level *level_begin(Flow *flow, Level *parent, Query *query);
extern Rows *level_entry(Level *level, int index);
extern Rows *level_join(Level *level, Node *item);
extern Rows *rows_of_query(Flow *flow, Level *parent, Query *query);
extern Rows *rows_of_relation(Flow *flow, Oid relid);
extern void rows_restrict(Rows *rows, const List *facts);

/* values.c */
extern Node *value_unknown(Flow *flow, Node *like);
extern Node *value_may_be(Flow *flow, Node *unknown, Node *value, List *facts);
extern Node *value_or_null(Flow *flow, Node *value, List *facts, int side);
extern Node *value_unwrapped(Node *value);
extern Node *level_value(Level *level, Node *expression);
extern List *level_facts(Level *level, Node *condition);
extern Node *flow_simplify(Node *value);

/* limits.c */
extern List *facts_of(Node *clause, List *params);
extern Fact *fact_compare(Node *left, int strategy, Node *right);
extern RowLimit *limit_of(Flow *flow, Node *subject, const List *facts);
extern RowLimit *limit_create(LimitKind kind, Oid type, int strategy, Node *expr, List *parts);
extern List *dimensions_of(Flow *flow, Oid relid, const List *values, const List *facts);
extern List *dimensions_add(List *dimensions, char *name, RowLimit *limit);
extern List *dimensions_join(const List *first, const List *second);

/* pieces.c */
extern FieldKind field_kind_of(Node *node);
extern bool expression_has_field(Node *node, void *unused);
extern List *values_equal_to(Node *value, const List *facts);
extern Node *value_bounded_by(const Fact *fact, FieldKind marker, int strategy);
extern List *piece_dimensions(const Flow *flow, Oid relid, const List *values, const List *facts);

/* writes.c */
extern void flow_read_query(Flow *flow, Level *parent, Query *query, QueryRole role);
extern Access *flow_add_access(Flow *flow, AccessKind kind, char *table, List *dimensions);
extern Removal *flow_add_removal(Flow *flow, TableScan *scan, int offset, bool deletes);
extern TableScan *flow_target(Flow *flow, Oid relid, const Rows *rows);
extern List *flow_no_values(const TableScan *scan);
extern void flow_assign(List *values, const TableScan *scan, const Rows *target, int number,
						Node *value);
extern RowWrite *flow_add_write(Flow *flow, Oid relid, bool inserts, List *changed);
extern Access *flow_add_rows(Flow *flow, List *values, const List *facts);
extern List *flow_match_keys(Flow *flow, AccessKind kind, const List *keys);
extern void flow_delete_matches(Level *level, int offset);
extern List *unique_keys_of(Oid relid);
extern bool facts_link(const List *facts, const TableScan *scan);

/* indirect.c */
extern void flow_add_cascades(Flow *flow, const List *dimensions, const List *columns);
extern void flow_add_rules(Flow *flow, CmdType command);
extern void flow_add_policies(Flow *flow, Oid relid);
extern void flow_read_whole(Flow *flow, Oid relid);

/* statements.c */
extern void flow_read(Flow *flow);

/* reach.c. The flows of a script's statements and then of its checks, and their reach. */
extern List *flows_of_script(Script *script);
extern Reach *reach_of_flows(const List *flows);

#endif
