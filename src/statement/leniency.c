/*
 * leniency.c
 *		Which errors of analysis prove nothing, because earlier statements have not been run.
 *
 * No argument of backfill_create overrides a refusal by analysis, so doubt counts for the SQL.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"

#include "statement/leniency.h"

/* A script that makes more tables than this is taken to make any. */
#define MAX_TABLES 100

static void
note_table(Leniency *leniency, const RangeVar *table)
{
	if (list_length(leniency->tables) < MAX_TABLES)
		leniency->tables = lappend(leniency->tables, table->relname);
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

/* A part of a word counts, since a table's sequences and array type are named after it. */
static bool
mentions_any(const Statement *statement, const List *names)
{
	ListCell *cell;

	foreach (cell, names)
	{
		for (int i = statement->range.first; i < statement->range.end; i++)
		{
			const Token *token = token_at(statement->text->tokens, i);

			if (token->keyword < 0 ? strstr(token->value, lfirst(cell)) != NULL
								   : strcmp(token->value, lfirst(cell)) == 0)
				return true;
		}
	}
	return false;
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
