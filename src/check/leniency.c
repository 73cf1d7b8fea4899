/*
 * leniency.c
 *		Which errors of analysis prove nothing, because earlier statements have not been run.
 *
 * No argument of backfill_create overrides a refusal by analysis, so doubt counts for the SQL.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "optimizer/optimizer.h"

#include "check/leniency.h"

/* A script that makes more tables than this is taken to make any. */
#define MAX_TABLES 100

static void
note_table(Leniency *leniency, const RangeVar *table)
{
	if (list_length(leniency->tables) < MAX_TABLES)
		leniency->tables = lappend(leniency->tables, makeString(table->relname));
	else
		leniency->any_meaning = true;
}

static bool
setting_changes_meaning(const VariableSetStmt *set)
{
	static const char *const names[] = {
		"search_path",   "role",        "session_authorization", "datestyle",
		"intervalstyle", "lc_monetary", "row_security",          "timezone_abbreviations"};

	if (set->name == NULL)
		return true;
	for (int i = 0; i < (int) lengthof(names); i++)
	{
		if (pg_strcasecmp(set->name, names[i]) == 0)
			return true;
	}

	/* A policy may read a setting of the application's own. */
	return strchr(set->name, '.') != NULL;
}

static void
note_select(Leniency *leniency, const SelectStmt *select, const AnalyzedStatement *analysis)
{
	while (select->larg != NULL)
		select = select->larg;
	if (select->intoClause != NULL)
		note_table(leniency, select->intoClause->rel);

	/* As in SELECT create_partition(:date). */
	if (analysis == NULL ||
		contain_volatile_functions((Node *) ((AnalyzedStep *) linitial(analysis->steps))->query))
		leniency->any_object = true;
}

void
leniency_note(Leniency *leniency, const Statement *statement, const AnalyzedStatement *analysis)
{
	Node *node;

	if (statement->kind != STATEMENT_PLAIN)
		return;
	node = statement->raw->stmt;
	switch (nodeTag(node))
	{
		case T_InsertStmt:
		case T_UpdateStmt:
		case T_DeleteStmt:
		case T_TruncateStmt:
		case T_LockStmt:
		case T_VacuumStmt:
		case T_NotifyStmt:
		case T_ConstraintsSetStmt:
		case T_RefreshMatViewStmt:
			break;
		case T_SelectStmt:
			note_select(leniency, (SelectStmt *) node, analysis);
			break;
		case T_CreateStmt:
			note_table(leniency, ((CreateStmt *) node)->relation);
			break;
		case T_CreateTableAsStmt:
			note_table(leniency, ((CreateTableAsStmt *) node)->into->rel);
			break;
		case T_IndexStmt:
			if (((IndexStmt *) node)->unique)
				note_table(leniency, ((IndexStmt *) node)->relation);
			break;
		case T_VariableSetStmt:
			leniency->any_meaning |= setting_changes_meaning((VariableSetStmt *) node);
			break;
		case T_DropStmt:
		case T_DoStmt:
		case T_CallStmt:
			leniency->any_object = true;
			break;
		default:
			leniency->any_meaning = true;
			break;
	}
}

/* A table's sequences and its array type are named after it, and a string may be a regclass. */
static bool
mentions(const Token *token, const char *table)
{
	const char *word = token->value + (token->value[0] == '_' && table[0] != '_' ? 1 : 0);
	size_t length = strlen(table);

	if (token->kind == TOKEN_STRING)
		return strstr(token->value, table) != NULL;
	return strncmp(word, table, length) == 0 && (word[length] == '\0' || word[length] == '_');
}

static bool
mentions_any(const Statement *statement, const List *tables)
{
	ListCell *cell;

	foreach (cell, tables)
	{
		CHECK_FOR_INTERRUPTS();
		for (int i = statement->range.first; i < statement->range.end; i++)
		{
			if (mentions(token_at(statement->text->tokens, i), strVal(lfirst(cell))))
				return true;
		}
	}
	return false;
}

bool
leniency_may_have_made(const Leniency *leniency, const RangeVar *table)
{
	return leniency->any_object || leniency->any_meaning ||
		   list_member(leniency->tables, makeString(table->relname));
}

static bool
is_about_missing_object(int code)
{
	return code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_COLUMN ||
		   code == ERRCODE_UNDEFINED_FUNCTION || code == ERRCODE_UNDEFINED_OBJECT ||
		   code == ERRCODE_UNDEFINED_SCHEMA || code == ERRCODE_INVALID_COLUMN_REFERENCE;
}

bool
leniency_forgives(const Leniency *leniency, const Statement *statement, const ErrorData *error)
{
	if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_PROGRAM_LIMIT_EXCEEDED)
		return false;
	return leniency->any_meaning || mentions_any(statement, leniency->tables) ||
		   (leniency->any_object && is_about_missing_object(error->sqlerrcode));
}

char *
leniency_warning(const Leniency *leniency, const Statement *statement, const ErrorData *error)
{
	/* What comes before is expected to create tables, but seldom a column or a function. */
	if (error->sqlerrcode != ERRCODE_UNDEFINED_COLUMN &&
		error->sqlerrcode != ERRCODE_UNDEFINED_FUNCTION)
		return NULL;
	if (leniency->any_meaning || mentions_any(statement, leniency->tables))
		return NULL;
	return psprintf("%s; every run will fail unless an earlier asset or statement creates it%s%s",
					error->message, error->hint != NULL ? ". " : "",
					error->hint != NULL ? error->hint : "");
}

/* A function adds a line to the context that the caller has. */
static bool
was_raised_in_function(const ErrorData *error)
{
	const char *own = GetErrorContextStack();

	return error->context != NULL && strlen(error->context) > (own != NULL ? strlen(own) : 0);
}

bool
leniency_may_be_of_values(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	if (error->sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		category == ERRCODE_PROGRAM_LIMIT_EXCEEDED)
		return false;
	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION || was_raised_in_function(error);
}
