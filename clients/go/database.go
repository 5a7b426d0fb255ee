package binsweep

import (
	"context"
	"database/sql"

	"binsweep.invalid/binsweep/internal/claims"
)

// Pick returns the primary while a marked key is being loaded under this context, and otherwise
// the replica. They may be of any type, such as *sql.DB or an ORM's handle.
func Pick[Database any](ctx context.Context, primary, replica Database) Database {
	if claims.NeedsPrimary(ctx) {
		return primary
	}
	return replica
}

// A Reader takes the place of a replica's *sql.DB, and sends each query where [Pick] says.
// It has no method without a context, so that a query which it could not steer does not compile.
type Reader struct {
	Primary, Replica *sql.DB
}

// QueryContext is [sql.DB.QueryContext] on the database that [Pick] gives.
func (r Reader) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return Pick(ctx, r.Primary, r.Replica).QueryContext(ctx, query, args...)
}

// QueryRowContext is [sql.DB.QueryRowContext] on the database that [Pick] gives.
func (r Reader) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return Pick(ctx, r.Primary, r.Replica).QueryRowContext(ctx, query, args...)
}
