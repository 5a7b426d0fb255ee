package binsweep

import (
	"context"
	"net/http"

	"binsweep.invalid/binsweep/internal/claims"
)

// Scope returns a context for one request or job, in which a hook joins each miss to its fill.
// Defer the call of end, which gives back the claims of the misses that were never filled.
func Scope(ctx context.Context) (scoped context.Context, end func()) {
	return claims.NewScope(ctx)
}

// Middleware puts each request in a [Scope].
func Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		ctx, end := Scope(request.Context())
		defer end()
		next.ServeHTTP(response, request.WithContext(ctx))
	})
}
