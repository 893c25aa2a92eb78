package inkanstore_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/inkanstore/inkanstore"
)

var storeBehaviours = []behaviour{
	everywhere(valuesRoundTrip),
	everywhere(valuesKeepTheirExactJSON, exactJSON),
	everywhere(nullIsAValue),
	everywhere(unfitValuesAreErrors),
	everywhere(keysExpire),
	everywhere(setReplacesTheTTL),
	everywhere(badTTLsAreRefused),
	everywhere(addNeedsAFreeKey),
	everywhere(takeRemovesTheKey),
	everywhere(oneOfFiftyAddsWins),
	everywhere(oneOfFiftyTakesWins),
	everywhere(replaceAndExpireNeedALiveKey),
	everywhere(updateIsAtomic),
	perEngine(updateStartsFromAnEmptyDest),
	everywhere(manyKeysAtOnce),
	everywhere(incrementCounts),
	everywhere(incrementReadsWholeNumbersOnly),
	everywhere(incrementStopsAtOverflow),
	everywhere(reportedFiftyFirstIncrements),
	everywhere(nothingIsTruncated),
	perEngine(thousandsOfKeysAtOnce),
	perEngine(largestValueFits),
	perEngine(ttlRoundsUpOnTheServersClock, aServer),
	perEngine(reportedTimeZonesAgreeOnExpiry, aServer),
}

// awkward breaks quoting or a character set, if anything does. In GBK the last
// byte of 縗 would swallow the backslash that escapes the quote.
const awkward = "縗' OR 1=1 -- \\\" `?` @name ä 😀 \\"

func valuesRoundTrip(f *fixture) {
	type record struct {
		Text  string
		Bytes []byte
		Big   int64
		When  time.Time
		Tags  map[string][]bool
	}
	want := record{awkward + "\x00", []byte{0, 255}, 1<<53 + 1, time.Date(2030, 1, 2, 3, 4, 5, 6, time.UTC), map[string][]bool{awkward: {true}}}
	f.set("record", want, 0)
	var got record
	f.yes(f.peer.Get(f.ctx, "record", &got))
	f.Equal(want, got)

	for _, value := range []any{"", "12", "null", 1.5, false, []any{}} {
		f.set("plain", value, 0)
		f.holds("plain", value)
	}
	f.no(f.store.Get(f.ctx, "missing", &got))
	f.Equal(want, got, "a miss leaves dest alone")
}

func valuesKeepTheirExactJSON(f *fixture) {
	floats, random := []float64{985.6906946328695}, rand.New(rand.NewPCG(1, 2))
	for range 200 {
		floats = append(floats, random.Float64()*1000)
	}
	f.set("floats", floats, 0)
	var got []float64
	f.yes(f.peer.Get(f.ctx, "floats", &got))
	f.Equal(floats, got)

	text := json.RawMessage(`{"zz":1.0,"a":123456789012345678901234567890}`)
	f.set("text", text, 0)
	var raw json.RawMessage
	f.yes(f.peer.Get(f.ctx, "text", &raw))
	f.Equal(string(text), string(raw))
}

func nullIsAValue(f *fixture) {
	f.set("key", nil, 0)
	f.holds("key", nil)
	f.no(f.store.Add(f.ctx, "key", 1, 0))
	f.yes(f.store.Take(f.ctx, "key", new(*int)))
	f.misses("key")
}

func unfitValuesAreErrors(f *fixture) {
	f.set("key", "text", 0)
	count := 7
	f.Error(errOf(f.store.Get(f.ctx, "key", &count)))
	f.Error(errOf(f.store.Take(f.ctx, "key", &count)))
	f.ErrorContains(errOf(f.store.Take(f.ctx, "key", "no pointer")), "pointer")
	for _, value := range []any{math.NaN(), make(chan int), json.RawMessage("{"), json.RawMessage("\"\xff\"")} {
		f.ErrorContains(f.store.Set(f.ctx, "key", value, 0), "cannot encode")
	}
	f.Equal(7, count)
	f.holds("key", "text")
}

func keysExpire(f *fixture) {
	f.set("stays", 1, long)
	f.setExpired("goes")
	f.misses("goes")
	f.no(f.store.Take(f.ctx, "goes", nil))
	_, found, err := f.store.TTL(f.ctx, "goes")
	f.no(found, err)
	f.holds("stays", 1)
}

const tenYears = 3652 * 24 * time.Hour

func setReplacesTheTTL(f *fixture) {
	for _, ttl := range []time.Duration{long, 0, tenYears, long} {
		f.set("key", "same", ttl)
		f.expiresIn("key", ttl)
	}
}

func badTTLsAreRefused(f *fixture) {
	for _, ttl := range []time.Duration{-1, -long, 3600, time.Millisecond - 1, tenYears + 48*time.Hour, math.MaxInt64} {
		for i, err := range []error{
			f.store.Set(f.ctx, "key", 1, ttl),
			f.store.SetMany(f.ctx, map[string]any{"key": 1}, ttl),
			errOf(f.store.Add(f.ctx, "key", 1, ttl)),
			errOf(f.store.Increment(f.ctx, "key", 1, ttl)),
			errOf(f.store.Expire(f.ctx, "key", ttl)),
			errOf(f.store.Lock(f.ctx, "name", inkanstore.LockTTL(ttl))),
		} {
			f.ErrorIs(err, inkanstore.ErrInvalidTTL, "call %d with %v", i, ttl)
		}
	}
	f.Empty(f.spy.all())
}

func addNeedsAFreeKey(f *fixture) {
	f.setExpired("expired")
	for _, key := range []string{"missing", "expired"} {
		f.yes(f.store.Add(f.ctx, key, awkward, long))
		f.no(f.store.Add(f.ctx, key, awkward, long))
		f.no(f.store.Add(f.ctx, key, "other", 0))
		var existing string
		f.no(f.store.AddOrGet(f.ctx, key, "other", 0, &existing))
		f.Equal(awkward, existing)
		f.expiresIn(key, long)
	}
	existing := "untouched"
	f.yes(f.store.AddOrGet(f.ctx, "new", "mine", 0, &existing))
	f.Equal("untouched", existing)
	f.holds("new", "mine")
	f.expiresIn("new", 0)
}

func takeRemovesTheKey(f *fixture) {
	f.set("key", map[string]string{"text": awkward}, long)
	var got map[string]string
	f.yes(f.store.Take(f.ctx, "key", &got))
	f.Equal(awkward, got["text"])
	f.no(f.store.Take(f.ctx, "key", &got))
	f.Zero(f.rows("inkan_store"))
}

func oneOfFiftyAddsWins(f *fixture) {
	f.setExpired("expired")
	f.set("deleted", 0, 0)
	f.NoError(f.store.Delete(f.ctx, "deleted"))
	for _, key := range []string{"missing", "expired", "deleted"} {
		winners := make(chan int, 50)
		f.NoError(together(50, func(i int) error {
			added, err := f.either(i).Add(f.ctx, key, i, long)
			if added {
				winners <- i
			}
			return err
		}))
		f.Len(winners, 1, key)
		f.holds(key, <-winners)
	}
}

func oneOfFiftyTakesWins(f *fixture) {
	f.set("key", "prize", 0)
	var winners atomic.Int32
	f.NoError(together(50, func(i int) error {
		got := "untouched"
		found, err := f.either(i).Take(f.ctx, "key", &got)
		if !found {
			return expect("untouched")(got, err)
		}
		winners.Add(1)
		return expect("prize")(got, err)
	}))
	f.EqualValues(1, winners.Load())
}

func replaceAndExpireNeedALiveKey(f *fixture) {
	f.setExpired("expired")
	for _, key := range []string{"missing", "expired"} {
		f.no(f.store.Replace(f.ctx, key, 1, 0))
		f.no(f.store.Expire(f.ctx, key, long))
		f.misses(key)
	}
	f.set("key", 1, 0)
	f.yes(f.store.Replace(f.ctx, "key", 1, 0)) // changes no byte of the row
	f.yes(f.store.Expire(f.ctx, "key", 0))
	f.yes(f.store.Replace(f.ctx, "key", awkward, long))
	f.expiresIn("key", long)
	f.yes(f.store.Expire(f.ctx, "key", 2*long))
	f.expiresIn("key", 2*long)
	f.holds("key", awkward)
}

func updateIsAtomic(f *fixture) {
	f.NoError(together(8, func(i int) error {
		var list []int
		return f.either(i).Update(f.ctx, "list", &list, long, func(found bool) error {
			list = append(list, i)
			return expect(len(list) > 1)(found, nil)
		})
	}))
	var list []int
	f.NoError(f.store.Update(f.ctx, "list", &list, 0, func(bool) error { return nil }))
	f.ElementsMatch([]int{0, 1, 2, 3, 4, 5, 6, 7}, list)
	f.expiresIn("list", long)

	f.ErrorIs(f.store.Update(f.ctx, "new", &list, 0, func(bool) error { return errApp }), errApp)
	f.Panics(func() { _ = f.store.Update(f.ctx, "new", &list, 0, func(bool) error { panic("in fn") }) })
	f.yes(f.peer.Add(f.ctx, "new", 1, 0))
}

func updateStartsFromAnEmptyDest(f *fixture) {
	f.set("present", map[string]int{"old": 1}, 0)
	var cart map[string]int
	for _, key := range []string{"first", "present", "missing"} {
		f.NoError(f.store.Update(f.ctx, key, &cart, 0, func(bool) error {
			if cart == nil {
				cart = map[string]int{}
			}
			cart[key]++
			return nil
		}))
	}
	f.holds("present", map[string]any{"old": 1.0, "present": 1.0})
	f.holds("missing", map[string]any{"missing": 1.0})
}

func manyKeysAtOnce(f *fixture) {
	longKey := strings.Repeat("k", 300)
	f.setExpired("expired")
	f.NoError(f.store.SetMany(f.ctx, map[string]any{"a": "1", awkward: awkward, longKey: "3"}, long))
	var got map[string]string
	f.NoError(f.peer.GetMany(f.ctx, []string{longKey, "missing", "a", "a", "expired", awkward}, &got))
	f.Equal(map[string]string{"a": "1", awkward: awkward, longKey: "3"}, got)
	f.expiresIn("a", long)
	f.NoError(f.peer.GetMany(f.ctx, []string{"a", "missing"}, nil))

	f.Error(f.store.SetMany(f.ctx, map[string]any{"a": "changed", "b": math.NaN()}, 0))
	f.ErrorIs(f.store.Delete(f.ctx, "a", "\x00"), inkanstore.ErrInvalidKey)
	f.NoError(f.store.SetMany(f.ctx, nil, 0))
	f.NoError(f.store.Delete(f.ctx))
	f.NoError(f.store.Delete(f.ctx, longKey, "missing", awkward))
	f.misses(longKey)
	f.misses(awkward)
	f.holds("a", "1")
}

func thousandsOfKeysAtOnce(f *fixture) {
	keys, values := numbered("key", 2000), map[string]any{}
	for _, key := range keys {
		values[key] = key
	}
	space := f.store.Namespace("space")
	f.NoError(space.SetMany(f.ctx, values, 0))
	var got map[string]any
	f.NoError(space.GetMany(f.ctx, keys, &got))
	f.Equal(values, got)
	f.NoError(space.Delete(f.ctx, keys[:1000]...))
	f.Equal(1000, f.rows("inkan_store"))
	f.NoError(space.Clear(f.ctx))
	f.Zero(f.rows("inkan_store"))
}

func incrementCounts(f *fixture) {
	f.setExpired("expired")
	for _, key := range []string{"missing", "expired"} {
		f.Equal(-2, f.number(f.store.Increment(f.ctx, key, -2, long)))
		f.Equal(-2, f.number(f.store.Increment(f.ctx, key, 0, 0)))
		f.Equal(0, f.number(f.store.Increment(f.ctx, key, 2, 2*long)))
		f.Equal(5, f.number(f.store.Increment(f.ctx, key, 5, time.Millisecond)))
		f.holds(key, 5)
		f.expiresIn(key, long)
	}
	f.Zero(f.number(f.store.Increment(f.ctx, "zero", 0, 0)))
	f.holds("zero", 0)
	f.NoError(errOf(f.store.Increment(f.ctx, "zero", 1, long)))
	f.expiresIn("zero", 0)
}

func incrementReadsWholeNumbersOnly(f *fixture) {
	for text, want := range map[string]int64{"42.0": 43, "4.2e1": 43, "-0": 1, "9007199254740993": 1<<53 + 2} {
		f.set("key", json.RawMessage(text), long)
		f.NoError(expect(want)(f.store.Increment(f.ctx, "key", 1, 0)), text)
		f.expiresIn("key", long)
	}
	for _, value := range []any{"12", true, 1.5, nil, []any{1.0}} {
		f.set("key", value, 0)
		f.ErrorIs(errOf(f.store.Increment(f.ctx, "key", 1, 0)), inkanstore.ErrNotInteger, "%v", value)
		f.holds("key", value)
	}
}

func incrementStopsAtOverflow(f *fixture) {
	for edge, step := range map[int64]int64{math.MaxInt64: 1, math.MinInt64: -1} {
		key := fmt.Sprint(edge)
		f.NoError(expect(edge)(f.store.Increment(f.ctx, key, edge, 0)))
		f.ErrorIs(errOf(f.store.Increment(f.ctx, key, step, 0)), inkanstore.ErrOverflow)
		f.NoError(expect(edge - step)(f.store.Increment(f.ctx, key, -step, 0)))
	}
	f.set("huge", json.RawMessage("1e30"), 0)
	f.ErrorIs(errOf(f.store.Increment(f.ctx, "huge", 0, 0)), inkanstore.ErrOverflow)
}

func reportedFiftyFirstIncrements(f *fixture) {
	f.setExpired("expired")
	for _, key := range []string{"missing", "expired"} {
		counts := make([]int64, 50)
		f.NoError(together(50, func(i int) (err error) {
			counts[i], err = f.either(i).Increment(f.ctx, key, 1, long)
			return err
		}))
		f.ElementsMatch(upTo(50), counts, key)
		f.expiresIn(key, long)
	}
}

func nothingIsTruncated(f *fixture) {
	value := strings.Repeat("ä", 40_000) // more than a TEXT column holds
	f.yes(f.store.Add(f.ctx, "key", value, 0))
	f.holds("key", value)

	f.spy.reset()
	huge := strings.Repeat("x", inkanstore.MaxValueSize+1)
	f.ErrorIs(f.store.Set(f.ctx, "key", huge, 0), inkanstore.ErrTooLarge)
	f.ErrorIs(errOf(f.store.Add(f.ctx, "new", huge, 0)), inkanstore.ErrTooLarge)
	f.ErrorIs(f.store.Publish(f.ctx, "channel", huge), inkanstore.ErrTooLarge)
	f.Empty(f.spy.all())
}

// largest returns the longest string that the server is sure to take.
func (f *fixture) largest() string {
	size := inkanstore.MaxValueSize
	if f.onMySQL() {
		size = min(size, column[int](f.t, f.tables, "SELECT @@max_allowed_packet")[0]-1024)
	}
	return strings.Repeat("x", size-len(`""`))
}

func largestValueFits(f *fixture) {
	value, key := f.largest(), strings.Repeat("k", 255-len(f.prefix))
	f.ErrorIs(f.store.Set(f.ctx, key, value+"x", 0), inkanstore.ErrTooLarge)
	f.set(key, value, long)
	var got string
	f.yes(f.peer.Take(f.ctx, key, &got))
	f.True(value == got, "%d bytes came back as %d", len(value), len(got))

	small := f.open(inkanstore.WithMaxValueSize(5)).store
	f.NoError(small.Set(f.ctx, "key", "123", 0))
	f.ErrorIs(small.Set(f.ctx, "key", "1234", 0), inkanstore.ErrTooLarge)
}

func ttlRoundsUpOnTheServersClock(f *fixture) {
	then := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	past := f.openWith(f.frozenAt(then)).store
	f.NoError(past.Set(f.ctx, "key", 1, 499*time.Millisecond+1))
	left, found, err := past.TTL(f.ctx, "key")
	f.yes(found, err)
	f.Equal(500*time.Millisecond, left)
	f.no(f.openWith(f.frozenAt(then.Add(left))).store.Get(f.ctx, "key", nil))
}

func reportedTimeZonesAgreeOnExpiry(f *fixture) {
	// Half an hour before New York's clocks go forward, and before they go back.
	for _, now := range []time.Time{time.Date(2027, 3, 14, 6, 30, 0, 0, time.UTC), time.Date(2027, 11, 7, 5, 30, 0, 0, time.UTC)} {
		zones := []string{f.inZone(-5), f.inZone(-4), f.inZone(13)}
		if f.onPostgres() {
			zones = append(zones, "timezone=America/New_York")
		} else if column[bool](f.t, f.tables, "SELECT CONVERT_TZ(NOW(), '+00:00', 'America/New_York') IS NOT NULL")[0] {
			zones = append(zones, f.inZone(0)+"&"+variable("time_zone", "America/New_York"))
		}
		var stores []*inkanstore.Store
		for _, zone := range zones {
			store := f.openWith(zone + "&" + f.frozenAt(now)).store
			f.NoError(store.Set(f.ctx, zone, 1, time.Hour))
			stores = append(stores, store)
		}
		for _, zone := range zones {
			stored := column[inkanstore.Time](f.t, f.tables, "SELECT e FROM inkan_store WHERE k = ?", f.prefix+zone)
			f.Equal([]inkanstore.Time{{Time: now.Add(time.Hour)}}, stored)
			for _, store := range stores {
				left, _, err := store.TTL(f.ctx, zone)
				f.NoError(expect(time.Hour)(left, err))
			}
		}
	}
}
