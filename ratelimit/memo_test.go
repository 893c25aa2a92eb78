package ratelimit

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMemoryIsBounded(t *testing.T) {
	memory := newMemory[window]()
	for i := range rememberedKeys + 100 {
		memory.of(digestOf(strconv.Itoa(i)))
	}
	require.Equal(t, rememberedKeys, memory.Len())
}

func TestAnOldRefusalIsNotRepeatedWhileOneRequestAsks(t *testing.T) {
	m := &memo[window]{refusals: floodRefusals, noted: time.Now().Add(-trustFor), rechecking: true}
	_, flood := m.recall(func(window) bool { return true })
	require.False(t, flood)
}
