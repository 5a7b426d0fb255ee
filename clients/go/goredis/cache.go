package goredis

import (
	"context"
	"errors"
	"time"

	"binsweep.invalid/binsweep"
	"github.com/redis/go-redis/v9"
)

// Cache returns a go-redis client as a cache for GetOrLoad and Written. It may have the hook too.
func Cache(client redis.UniversalClient) binsweep.Cache {
	return cache{client}
}

type cache struct {
	client redis.UniversalClient
}

func (c cache) Get(ctx context.Context, key string) ([]byte, bool, error) {
	value, err := c.client.Get(ctx, key).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil, false, nil
	}
	return value, err == nil, err
}

func (c cache) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	return c.client.Set(ctx, key, value, ttl).Err()
}

func (c cache) Delete(ctx context.Context, key string) error {
	return c.client.Del(ctx, key).Err()
}
