// Its versions are those of the go-zero recipe, so that go-redis is compiled once for both.
module binsweep.invalid/tests

go 1.25.0

require (
	binsweep.invalid/binsweep v0.0.0
	github.com/go-sql-driver/mysql v1.10.1
	github.com/redis/go-redis/v9 v9.22.0
)

require (
	filippo.io/edwards25519 v1.2.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	golang.org/x/sys v0.47.0 // indirect
)

replace binsweep.invalid/binsweep => ../
