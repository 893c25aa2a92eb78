package record

import (
	"context"
	"fmt"
	"maps"

	"github.com/inkanstore/inkanstore"
)

// Retry hands a session's values from a login to its repeat, as after a double
// click, which finds that the first has ended the session. Only the same user
// gets them, with the same cookie, for ReplacedTTL.
type Retry struct {
	Store      *inkanstore.Store
	CookieName string
	User       string
	Generation int64
}

func (r Retry) key(id string) string {
	return fmt.Sprintf("retry:%s:%d", Hash(ReplacedKey(r.CookieName, id)+r.User), r.Generation)
}

// Leave keeps those of a session's stored values that the login keeps. What the
// request has added is left out, since the repeat may not have earned it.
func (r Retry) Leave(ctx context.Context, id string, stored []byte, keeps func(key any) bool) error {
	values, err := Decode(stored)
	maps.DeleteFunc(values, func(key, _ any) bool { return !keeps(key) })
	if err != nil || len(values) == 0 {
		return nil //nolint:nilerr // The login does not depend on them.
	}
	encoded, err := Encode(values)
	if err != nil {
		return err
	}
	return r.Store.Set(ctx, r.key(id), encoded, ReplacedTTL)
}

// Values returns what earlier logins left under the ids.
func (r Retry) Values(ctx context.Context, ids ...string) (map[any]any, error) {
	var keys []string
	for _, id := range ids {
		keys = append(keys, r.key(id))
	}
	var rows map[string][]byte
	if err := r.Store.GetMany(ctx, keys, &rows); err != nil {
		return nil, err
	}
	all := map[any]any{}
	for _, key := range keys {
		if values, err := Decode(rows[key]); err == nil {
			maps.Copy(all, values)
		}
	}
	return all, nil
}
