package inkanstore

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// GetMany adds each key that is there, with its value, to dest, which points to
// a map with string keys. It reads 900 keys to a statement. A nil dest discards
// the values.
func (s *Store) GetMany(ctx context.Context, keys []string, dest any) error {
	_, err := s.do(ctx, "get_many", core.StoreTable, func(c run.Conn) (bool, error) {
		if dest == nil {
			dest = new(map[string]json.RawMessage)
		}
		into := reflect.Indirect(reflect.ValueOf(dest))
		if !into.CanSet() || into.Kind() != reflect.Map || into.Type().Key().Kind() != reflect.String {
			return false, fmt.Errorf("inkanstore: dest must point to a map with string keys, not be a %T", dest)
		}
		stored, err := s.encodeKeys(keys)
		if err != nil {
			return false, err
		}
		given := make(map[string]string, len(keys))
		for i, key := range keys {
			given[stored[i]] = key
		}
		if into.IsNil() {
			into.Set(reflect.MakeMapWithSize(into.Type(), len(keys)))
		}
		// Decoded afterwards, so that no unmarshal method runs with a connection held.
		values := make(map[string][]byte, len(keys))
		if err := s.view().Core.KV.GetAll(ctx, c, stored, func(key string, value []byte) { values[given[key]] = value }); err != nil {
			return false, err
		}
		for key, raw := range values {
			value := reflect.New(into.Type().Elem())
			if err := codec.Decode(raw, value.Interface()); err != nil {
				return false, err
			}
			into.SetMapIndex(reflect.ValueOf(key).Convert(into.Type().Key()), value.Elem())
		}
		return true, nil
	})
	return err
}

// SetMany is Set for several keys, all or none.
func (s *Store) SetMany(ctx context.Context, values map[string]any, ttl time.Duration) error {
	_, err := s.do(ctx, "set_many", core.StoreTable, func(c run.Conn) (_ bool, err error) {
		if err := checkTTL(ttl); err != nil {
			return false, err
		}
		rows := make([]engine.Change, 0, len(values))
		for key, value := range values {
			row := engine.Change{TTL: ttl}
			if row.Key, err = s.view().Space.Encode("key", key); err != nil {
				return false, err
			}
			if row.Value, err = s.encode(c, value); err != nil {
				return false, err
			}
			rows = append(rows, row)
		}
		return true, s.view().Core.KV.SetAll(ctx, c, rows)
	})
	return err
}

// Clear deletes every key of a [Store.Namespace], long ones included, and none
// of the namespaces inside it. It deletes 900 keys to a statement, so outside a
// transaction others may see it half done. In one, new keys of the namespace may
// have to wait for its end.
func (s *Store) Clear(ctx context.Context) error {
	_, err := s.do(ctx, "clear", core.StoreTable, func(c run.Conn) (bool, error) {
		from, to, err := s.keyRange("Clear")
		if err != nil {
			return false, err
		}
		return true, s.view().Core.KV.Clear(ctx, c, from, to)
	})
	return err
}

// keyRange returns the bounds of the view's stored keys, for a call on all of them.
func (s *Store) keyRange(call string) (from, to string, err error) {
	if s.view().Space.Path() == "" {
		return "", "", fmt.Errorf("inkanstore: %s needs a Namespace, because a prefix can meet another and its long keys are hashed", call)
	}
	from, to = s.view().Space.Range()
	return from, to, nil
}

func (s *Store) encodeKeys(keys []string) (stored []string, err error) {
	stored = make([]string, len(keys))
	for i, key := range keys {
		if stored[i], err = s.view().Space.Encode("key", key); err != nil {
			return nil, err
		}
	}
	return stored, nil
}
