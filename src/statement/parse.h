/*
 * parse.h
 *		A script's statements in parsed form, and their analysis without running them.
 *
 * A MERGE or a REPLACE is described by ranges of tokens, since no grammar of PostgreSQL's reads all
 * of it. Parsing checks the syntax of every part and reads no table.
 */
#ifndef BACKFILL_PARSE_H
#define BACKFILL_PARSE_H

#include "nodes/plannodes.h"

#include "markers/markers.h"
#include "statement/sql_text.h"
#include "statement/statement.h"

typedef enum StatementKind
{
	STATEMENT_PLAIN, /* given to PostgreSQL as it is */
	STATEMENT_MERGE,
	STATEMENT_REPLACE_USING,
	STATEMENT_REPLACE_WHERE,
	STATEMENT_REPLACE_ON
} StatementKind;

typedef enum ClauseKind
{
	CLAUSE_MATCHED,
	CLAUSE_BY_TARGET, /* WHEN NOT MATCHED [BY TARGET] */
	CLAUSE_BY_SOURCE
} ClauseKind;

/* A WHEN clause of a MERGE. */
typedef struct MergeClause
{
	ClauseKind kind;
	CmdType command;      /* CMD_INSERT, CMD_UPDATE, CMD_DELETE or CMD_NOTHING */
	bool star;            /* UPDATE SET * or INSERT * */
	TokenRange range;     /* from WHEN on */
	TokenRange condition; /* after AND; may be empty */
	TokenRange action;    /* after THEN */

	/* Of a star. */
	int star_token;
	List *excepted; /* the columns of EXCEPT, as indexes of tokens */
	bool overrides; /* OVERRIDING SYSTEM VALUE */
} MergeClause;

typedef struct Statement
{
	StatementKind kind;
	const MarkedText *text;
	TokenRange range; /* without the semicolon */
	RawStmt *raw;     /* of a plain statement; locations count from its first token */

	/* MERGE and REPLACE. A part that is not there is an empty range. */
	TokenRange with;      /* a leading WITH clause, with the word itself */
	TokenRange target;    /* [ONLY] name [[AS] alias] */
	RangeVar *relation;   /* the same, parsed; its location is an offset in text->sql */
	TokenRange source;    /* an item of FROM for MERGE, and a query for REPLACE */
	TokenRange condition; /* ON, or the predicate of REPLACE WHERE */

	/* MERGE */
	Node *raw_source; /* for its shape only: locations mean nothing */
	List *clauses;    /* of MergeClause */
	TokenRange returning;

	/* REPLACE */
	List *columns; /* the column list, as indexes of tokens */
	List *keys;    /* those of USING, likewise */
	bool by_name;
	bool overrides;          /* OVERRIDING SYSTEM VALUE */
	bool has_bare_alias;     /* the target's alias has no AS, which an INSERT would need */
	TokenRange source_alias; /* of REPLACE ON: name [(columns)] */
} Statement;

/* Is it a REPLACE whose old rows are those that match its source's? */
static inline bool
statement_replaces_matches(const Statement *statement)
{
	return statement->kind == STATEMENT_REPLACE_USING || statement->kind == STATEMENT_REPLACE_ON;
}

/* Split and parse. Refuses empty text, transaction control, and commands that need a client. */
extern List *statements_parse(const MarkedText *text);

/* A check or a condition: exactly one query. "what" names it in messages. */
extern Statement *statement_parse_query(const MarkedText *text, const char *what);

/* For use in ereport(): point at one of the statement's tokens in the user's text. */
extern int statement_errposition(const Statement *statement, int token);

/* What a query does for its statement. */
typedef enum StepKind
{
	STEP_PLAIN,   /* it is the statement */
	STEP_SOURCE,  /* reads the source into the relation backfill_source, which later steps read */
	STEP_CHECK,   /* reads the stored rows, as for any outside the predicate of REPLACE WHERE */
	STEP_COMPARE, /* reads the target, to find the rows that would not change */
	STEP_REMOVE,  /* the DELETE of a REPLACE, or the BY SOURCE clauses of a MERGE */
	STEP_WRITE    /* the INSERT of a REPLACE, or the rest of a MERGE */
} StepKind;

/* One query that a statement would execute. */
typedef struct AnalyzedStep
{
	StepKind kind;
	const SqlText *sql;   /* sql_text_origin() turns a location into an offset in text->sql */
	Query *query;         /* analysed, before rules and views are applied; may be a utility */
	List *plans;          /* of PlannedStmt, for the bound values; permissions are not checked */
	ParamListInfo params; /* what an executor would need */
	QueryEnvironment *environment; /* likewise; backfill_source is empty */
} AnalyzedStep;

typedef struct AnalyzedStatement
{
	List *steps;    /* of AnalyzedStep */
	bool unplanned; /* the steps have no plans */

	/* MERGE and REPLACE */
	Oid target;
	Query *source; /* a SELECT of all the source's columns, with the WITH clause; not rewritten */

	/* REPLACE: for each of the source's columns, the name of the target's that it fills, or NULL */
	List *filled_columns;
	const Query *match; /* REPLACE ON: a DELETE that joins the two sides by the condition */
} AnalyzedStatement;

/*
 * Analyse and plan what the statement would execute with the values of markers_bind, and run none
 * of it. Errors point into the user's text. The result is in the current memory context.
 *
 * A run narrows the target to the range of keys that it finds in the source. Here, keys of a date
 * or time type are taken to be the start of the interval.
 */
extern AnalyzedStatement *statement_analyze(const Statement *statement, bool skip_unchanged,
											const RunValues *values);

/* The same without planning, which evaluates constants and stable functions and so may fail. */
extern AnalyzedStatement *statement_analyze_unplanned(const Statement *statement,
													  bool skip_unchanged, const RunValues *values);

#endif
